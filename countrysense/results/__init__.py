"""Metrics, calibration, figures and the report."""
