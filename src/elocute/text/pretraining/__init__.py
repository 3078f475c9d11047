"""Pretraining BERT and ERNIE, and using what they learn."""
