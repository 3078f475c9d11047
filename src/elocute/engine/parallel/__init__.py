"""Several processes on one run: finding one another, the device mesh, and the strategies."""
