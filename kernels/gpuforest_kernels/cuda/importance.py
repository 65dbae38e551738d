"""Permutation importance on a GPU."""
