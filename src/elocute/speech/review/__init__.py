"""Correcting a manifest's transcripts by ear, on a local page or in Label Studio."""
