"""Figures, reports and exports."""
