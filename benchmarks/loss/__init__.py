"""The transducer loss against its peers: `python -m benchmarks.loss --help`."""
