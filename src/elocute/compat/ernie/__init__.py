"""ERNIE on Paddle Fleet: its flags, its launcher and its checkpoints."""
