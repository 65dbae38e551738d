"""Proximities on a GPU."""
