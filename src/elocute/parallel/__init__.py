"""Several processes on one run: strategies, the device mesh, sharding and launching."""
