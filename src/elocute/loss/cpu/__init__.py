"""The CPU backend, in numba."""
