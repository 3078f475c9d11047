"""Layers and model transforms that any model may use."""
