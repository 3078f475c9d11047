"""The transducer: a predictor and a joiner."""
