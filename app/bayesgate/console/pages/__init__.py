"""The console's route handlers, one module per feature."""
