"""Classifying audio."""
