"""Compiled loops over NumPy blocks.

Kernels check no bounds: each is private to a wrapper that fixes its arguments' shapes.
"""
