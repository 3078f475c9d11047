"""Text: vocabularies, corpora, and rows of tokens."""
