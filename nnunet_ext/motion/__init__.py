"""Optical flow, registration and warping."""
