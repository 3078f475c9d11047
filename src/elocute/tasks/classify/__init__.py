"""Classifiers of text and of audio."""
