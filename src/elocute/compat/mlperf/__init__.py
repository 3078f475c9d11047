"""The MLPerf RNN-T reference: its flags, YAML, logs and checkpoints."""
