"""Compiled loops over NumPy blocks.

A kernel calls only kernels in its own file, because numba's cache misses changes in other files.
Kernels check no bounds: each is private to a wrapper that fixes its arguments' shapes.
"""
