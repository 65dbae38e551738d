"""Pixel tests on the CPU."""
