"""The cache of compiled kernels, for both devices, and what gpuforest uses of Numba's private parts."""
