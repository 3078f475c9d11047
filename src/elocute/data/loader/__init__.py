"""Examples -> each step's batch."""
