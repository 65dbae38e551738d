"""A program for each feature, which times it."""
