"""The cache, and files' bytes by way of it."""
