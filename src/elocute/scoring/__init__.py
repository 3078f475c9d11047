"""Error rates, text normalisers, and the bootstrap behind every interval."""
