"""Cardiac function and quality, measured on labels."""
