"""Speech recognition with a transducer."""
