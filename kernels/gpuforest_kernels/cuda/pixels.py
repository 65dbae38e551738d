"""Pixel tests on a GPU."""
