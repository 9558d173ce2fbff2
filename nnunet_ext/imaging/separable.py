"""Smoothing and resampling as one matrix product per axis: far faster than a thin convolution.

The same functions serve NumPy arrays and PyTorch tensors, and do not import PyTorch.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


def linear_matrix(old: int, new: int) -> np.ndarray:
    """Linear interpolation over the same extent, as a ``(new, old)`` matrix."""
    position = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
    return (1 - np.abs(position[:, None] - np.arange(old))).clip(0).astype(np.float32)


def gaussian_matrix(size: int, sigma: float) -> np.ndarray:
    """A Gaussian filter, cut off at three sigmas and renormalised at the ends."""
    index = np.arange(size, dtype=np.float32)
    distance = np.abs(index[:, None] - index) / np.float32(max(sigma, 1e-3))
    weights = np.where(distance <= 3, np.exp(-0.5 * distance**2), 0)
    return weights / weights.sum(axis=1, keepdims=True)


def along_axes[Array: (np.ndarray, "Tensor")](array: Array, matrices: Sequence[Any]) -> Array:
    """Multiply each of the last axes by a ``(new, old)`` matrix."""
    for axis, matrix in enumerate(matrices, start=array.ndim - len(matrices)):
        if isinstance(matrix, np.ndarray) and not isinstance(array, np.ndarray):
            matrix = array.new_tensor(matrix)
        before, size, after = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
        if after:
            array = matrix @ array.reshape(math.prod(before), size, math.prod(after))
        else:
            array = array.reshape(-1, size) @ matrix.T
        array = array.reshape(*before, len(matrix), *after)
    return array


def cubic_matrix(positions: np.ndarray, size: int, step: float = 1.0) -> np.ndarray:
    """Catmull-Rom interpolation at ``positions``, which gives 0 outside the axis.

    Positions that lie ``step`` voxels apart are also smoothed, against aliasing.
    """
    d = np.abs(positions[:, None] - np.arange(size)) / max(step, 1)
    near, far = (1.5 * d - 2.5) * d**2 + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2
    weights = np.select([d < 1, d < 2], [near, far])
    inside = np.abs(positions - (size - 1) / 2)[:, None] <= size / 2
    return (inside * weights / np.where(inside, weights.sum(1, keepdims=True), 1)).astype(
        np.float32
    )
