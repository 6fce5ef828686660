"""Monitoring: statistics, drift alerts, shadow trials and Prometheus metrics."""
