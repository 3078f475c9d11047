"""Corpus readers: one for each layout that speech data comes in."""
