"""A run's life: starting, resuming and loading it, and all else that the commands do."""
