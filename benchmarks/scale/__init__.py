"""Measure how latency and memory scale with the number of samples."""
