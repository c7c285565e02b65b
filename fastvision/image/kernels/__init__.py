"""Numba kernels. They are serial, release the GIL, and read `Pixels`."""
