"""`elocute launch`: ERNIE's and Paddle's launcher, on torch elastic."""
