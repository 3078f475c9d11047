"""Speech recognition, with any head."""
