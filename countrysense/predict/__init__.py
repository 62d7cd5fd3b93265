"""Prediction: calibration, deciding what to answer, the model folder and the evidence."""
