"""Permutation importance on the CPU."""
