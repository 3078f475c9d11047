"""The training loop and all that surrounds it. Nothing here knows which task it runs."""
