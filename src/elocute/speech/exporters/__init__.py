"""Export formats for speech models."""
