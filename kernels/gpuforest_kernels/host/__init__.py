"""Steps that run on the host whichever device does the work: planning, and driving the search for surrogates."""
