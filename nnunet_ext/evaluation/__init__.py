"""Predictions scored against reference labels."""
