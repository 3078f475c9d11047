"""Hyperparameter search with Optuna. Each trial is an ordinary run."""
