"""Encoders: frames of features -> fewer frames, each of which has seen its context."""
