"""Other programs' flags and files -> settings. There is no training logic here."""
