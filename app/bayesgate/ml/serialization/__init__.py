"""Serialization of classifiers to model files, which contain only data."""
