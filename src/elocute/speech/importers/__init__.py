"""Other programs' speech models."""
