"""Converts table rows to samples: infers column roles and parses cell values."""
