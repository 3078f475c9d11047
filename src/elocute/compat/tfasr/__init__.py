"""TensorFlowASR: its flags, YAML and shards."""
