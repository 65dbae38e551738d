"""Compiling for the CPU with Numba, caching what is compiled, and running it on threads."""
