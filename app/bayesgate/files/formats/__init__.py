"""Parsers that convert bytes to numbered rows, with one module for each file format."""
