"""Fast prediction of whole series."""
