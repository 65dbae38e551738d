"""Running a fitted forest on new rows, a chunk at a time."""
