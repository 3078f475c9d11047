"""The head that writes a transcript token by token, with any family's decoder."""
