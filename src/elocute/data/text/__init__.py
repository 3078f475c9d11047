"""Text: vocabularies, pretraining corpora, and rows for a language model."""
