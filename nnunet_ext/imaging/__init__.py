"""Scans, labels and their geometry."""
