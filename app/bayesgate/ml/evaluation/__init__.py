"""Metrics, reports and promotion checks for model versions."""
