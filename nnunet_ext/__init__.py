"""Cardiac MRI over time, for nnU-Net v2."""

__version__ = "0.2.0"
