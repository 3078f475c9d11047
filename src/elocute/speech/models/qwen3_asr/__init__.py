"""Qwen3-ASR: an encoder of its own before a Qwen3."""
