"""TensorFlowASR's Conformer transducer."""
