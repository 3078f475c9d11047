"""Nemotron, and NeMo's other cache-aware streaming FastConformer models."""
