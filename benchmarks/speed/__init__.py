"""Measure classification and training speed on one core."""
