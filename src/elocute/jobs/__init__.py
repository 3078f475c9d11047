"""What the commands and the Python API do: each joins configs, tasks and the engine."""
