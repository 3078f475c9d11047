"""Parakeet, and NeMo's other FastConformer models."""
