"""How much two masks overlap."""

import math

import numpy as np


def dice(predicted: np.ndarray, reference: np.ndarray) -> float:
    """Twice the shared voxels over the voxels of both; NaN where both are empty."""
    total = np.count_nonzero(predicted) + np.count_nonzero(reference)
    return 2 * np.count_nonzero(predicted & reference) / total if total else math.nan


def relative_volume_difference_percent(predicted: np.ndarray, reference: np.ndarray) -> float:
    """The absolute difference over the reference's volume, as in Ogier et al."""
    size = np.count_nonzero(reference)
    return 100 * abs(np.count_nonzero(predicted) - size) / size if size else math.nan
