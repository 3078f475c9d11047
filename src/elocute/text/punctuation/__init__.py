"""Restoring punctuation and capitals, as tags on words."""
