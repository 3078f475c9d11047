"""Plain `nn.Module`s, and decoding."""
