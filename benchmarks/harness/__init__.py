"""Runs gpuforest and its peers on the same jobs, and reports the results."""
