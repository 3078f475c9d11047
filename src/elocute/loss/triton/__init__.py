"""The GPU backend, in Triton.

Activations are written out a chunk at a time, and the output layer is fused with its log-sum-exp.
The two plain products of the backward pass go to cuBLAS, which is faster at them than a Triton
kernel. `python -m benchmarks.loss.tune_gpu` times the kernels under other tile sizes.
"""
