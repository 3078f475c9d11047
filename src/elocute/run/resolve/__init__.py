"""Recipes, files, flags and a source model -> a run's config."""
