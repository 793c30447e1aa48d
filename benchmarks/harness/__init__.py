"""The infrastructure of suite.py: datasets, generated inputs, timing and results."""
