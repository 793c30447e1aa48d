"""Trained models: scorers, their combination and calibration, prediction, and the stored format."""
