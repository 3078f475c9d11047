"""Heads: encoder frames -> tokens. A head owns its loss, its searches and its export graphs."""
