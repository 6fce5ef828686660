"""Stores the samples of an uploaded file atomically."""
