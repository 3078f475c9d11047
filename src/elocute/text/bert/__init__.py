"""The BERT family: its layers, and how its checkpoints are read and written."""
