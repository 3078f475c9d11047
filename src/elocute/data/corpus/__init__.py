"""A path -> a checked list of examples."""
