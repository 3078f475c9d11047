"""Export formats for text models."""
