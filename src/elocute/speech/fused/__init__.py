"""A Conformer block's small operations, joined into a few kernels for training on a CPU.

Dropout draws here as in the plain layout, so both give the same losses. Shapes and the kind of
processor choose a path, and never a timing, so that resuming stays exact.
"""
