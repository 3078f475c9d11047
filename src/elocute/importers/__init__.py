"""Other runs and other programs' checkpoints -> named tensors, and the settings they imply."""
