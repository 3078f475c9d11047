"""What a process runs on and reports to: devices, workers, errors and the console."""
