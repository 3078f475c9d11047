"""A folder for what is slow to derive from a corpus: its keys, entries and eviction."""
