"""Measure the service's accuracy, calibration and robustness."""
