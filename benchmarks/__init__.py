"""Benchmarks that drive a real server over HTTP and compare it with baseline classifiers."""
