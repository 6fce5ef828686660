"""Training of a classifier from samples and options. The entry point is in `pipeline`."""
