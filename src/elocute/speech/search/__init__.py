"""What the heads' searches have in common, and what they fuse with a model's scores.

Each search takes a `Fusion`, which scores hot words and an n-gram model for all hypotheses at once,
and keeps a few integers of state for each. Both are sorted tables, which `searchsorted` reads on
the model's device. The n-gram model is asked about the 24 likeliest tokens at each turn, and not
about those with a log-probability 10 below the best.
"""
