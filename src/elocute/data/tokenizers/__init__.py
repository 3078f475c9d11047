"""A recogniser's text <-> token ids. Id 0 is blank, and never stands for text."""
