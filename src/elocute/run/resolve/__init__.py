"""Recipes, files, flags and a source model -> a run's config.

A `Draft` is the settings as they were written, each with its origin for error messages. `run.json`
keeps the source's settings and fine-tuning's choices, so a run that resumes reads no source and
chooses nothing again.
"""
