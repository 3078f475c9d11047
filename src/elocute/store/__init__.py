"""What a run keeps on disk. The trainer writes it, and inference reads it.

Checkpoints hold whole tensors, and not the slices of `torch.distributed.checkpoint`, whose format
is a pickle. One format thus serves every layout, and every file has a checksum.
"""
