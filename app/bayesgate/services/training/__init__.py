"""Training jobs, model versions and promotion."""
