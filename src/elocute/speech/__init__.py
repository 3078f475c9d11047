"""Models that listen: features, encoders and heads, and the tasks that train them."""
