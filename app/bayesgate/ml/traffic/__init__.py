"""Thresholds that follow live traffic. docs/policies.md describes the method."""
