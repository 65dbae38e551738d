"""Compiling for the CPU with Numba, and running kernels on threads."""
