"""N-gram language models: estimating them, their files, and scoring a search's tokens.

In a model of words, one that has begun is scored by all the words that begin so, after the same
history. An unknown word is allowed, at a cost for each letter. An ARPA file's tables are kept in
the cache, and mapped: raise `stored.VERSION` when they change.
"""
