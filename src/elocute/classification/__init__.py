"""What the classifiers of text and of audio have in common."""
