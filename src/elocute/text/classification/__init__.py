"""Classifying text."""
