"""The shapes in short-axis images: their size, middle, roundness and open rim."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np

FRAMES_AT_ONCE = 16


def in_runs(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Apply a function of ``(frame, ...)`` arrays to a few frames at a time, to save memory."""

    @wraps(function)
    def joined(*arrays: np.ndarray, **options: Any) -> np.ndarray:
        starts = range(0, len(arrays[0]), FRAMES_AT_ONCE)
        runs = ([each[start : start + FRAMES_AT_ONCE] for each in arrays] for start in starts)
        return np.concatenate([function(*run, **options) for run in runs])

    return joined


@dataclass(frozen=True)
class Sections:
    """The moments of ``(..., y, x)`` masks, NaN for an empty one."""

    area_mm2: np.ndarray
    centre_mm: np.ndarray  # (..., 2)
    elongation: np.ndarray  # length over width
    raggedness: np.ndarray  # how much larger the ellipse of the same moments is; 0 for an ellipse

    @classmethod
    def of(cls, masks: np.ndarray, spacing_mm: np.ndarray) -> "Sections":
        y, x = (
            (np.arange(size) - size / 2) * mm
            for size, mm in zip(masks.shape[-2:], spacing_mm, strict=True)
        )
        powers = np.array([x**0, x, x**2], np.float32).T
        rows = in_runs(lambda few: few.astype(np.float32) @ powers)(masks)
        sums = np.array([y**0, y, y**2]) @ rows  # [..., power of y, power of x]
        pixels = sums[..., 0, 0]
        means = sums / np.where(pixels > 0, pixels, np.nan)[..., None, None]
        cy, cx = means[..., 1, 0], means[..., 0, 1]
        # A pixel is a small square, not a point.
        yy = means[..., 2, 0] - cy**2 + spacing_mm[0] ** 2 / 12
        xx = means[..., 0, 2] - cx**2 + spacing_mm[1] ** 2 / 12
        yx = means[..., 1, 1] - cy * cx
        longest = (yy + xx) / 2 + np.hypot((yy - xx) / 2, yx)
        spread, area_mm2 = np.sqrt(yy * xx - yx**2), pixels * np.prod(spacing_mm)
        ragged = 4 * np.pi * spread / np.where(pixels > 0, area_mm2, np.nan) - 1
        return cls(area_mm2, np.stack([cy, cx], axis=-1), longest / spread, ragged)


def grown(masks: np.ndarray) -> np.ndarray:
    """``(..., y, x)`` masks with the four neighbours of each pixel."""
    result = masks.copy()
    result[..., 1:, :] |= masks[..., :-1, :]
    result[..., :-1, :] |= masks[..., 1:, :]
    result[..., 1:] |= masks[..., :-1]
    result[..., :-1] |= masks[..., 1:]
    return result


def per_image(masks: np.ndarray) -> np.ndarray:
    return np.count_nonzero(masks, axis=(-2, -1))


def bare_share(pool: np.ndarray, wall: np.ndarray) -> np.ndarray:
    """The share of each pool's rim that is not wall."""
    rim = grown(pool) & ~pool
    return per_image(rim & ~wall) / np.maximum(per_image(rim), 1)
