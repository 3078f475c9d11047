"""N-gram language models: estimating them, their files, and scoring a search's tokens."""
