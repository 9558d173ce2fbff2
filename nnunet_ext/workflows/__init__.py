"""Whole jobs, from a scan or a dataset to results."""
