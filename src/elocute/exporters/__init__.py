"""A model -> files for another runtime, which are run there before they are handed over."""
