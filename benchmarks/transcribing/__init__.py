"""Whole commands that transcribe, against the quickest peers."""
