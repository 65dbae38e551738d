"""Proximities on the CPU."""
