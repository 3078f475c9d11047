"""What a run keeps on disk. The trainer writes it, and inference reads it."""
