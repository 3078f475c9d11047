"""What the heads' searches have in common, and what they fuse with a model's scores."""
