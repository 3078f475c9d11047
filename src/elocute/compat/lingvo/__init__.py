"""Lingvo's run control."""
