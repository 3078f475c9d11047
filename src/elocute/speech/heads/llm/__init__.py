"""The head that puts the frames into the prompt of a decoder-only language model."""
