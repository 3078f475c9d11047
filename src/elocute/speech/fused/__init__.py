"""A Conformer block's small operations, joined into a few kernels for training on a CPU."""
