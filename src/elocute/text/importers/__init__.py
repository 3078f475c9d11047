"""Other programs' BERTs."""
