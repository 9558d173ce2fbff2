"""From scanner intensities and pixels to OF-net's input, the same in training and in prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nnunet_ext.imaging.geometry import bounding_box

PLANS_KEY = "cine"
PERCENTILE_SAMPLES = 1_000_000


def intensity_range(pixels: np.ndarray, percentiles: Sequence[float]) -> tuple[float, float]:
    """The intensities at two percentiles, from a regular sample where the array is large.

    Borders without any signal do not count, so that padding a scan changes nothing.
    """
    low, high = 0.0, 0.0
    if tuple(percentiles) != (0, 100):
        if (signal := np.any(pixels, axis=tuple(range(pixels.ndim - 2)))).any():
            rows, columns = bounding_box(signal)
            pixels = pixels[..., rows, columns]
        step = max(1, int((pixels.size / PERCENTILE_SAMPLES) ** 0.5))
        low, high = np.percentile(pixels[..., ::step, ::step], percentiles)
    return (float(low), float(high)) if high > low else (float(pixels.min()), float(pixels.max()))


def scaled(
    pixels: np.ndarray, limits: tuple[float, float], device: torch.device | None, top: float = 1.0
) -> Tensor:
    """From 0 at the lower limit to ``top`` at the upper one."""
    low, high = limits
    tensor = torch.as_tensor(pixels.astype(np.float32, order="C"), device=device)
    return tensor.sub_(low).mul_(top / max(high - low, 1e-30)).clamp_(0, top)


@dataclass(frozen=True)
class Preparation:
    """Clip and scale once per cine, then resample in plane unless ``spacing_mm`` is None."""

    spacing_mm: Sequence[float] | None
    clip_percentiles: Sequence[float]
    intensity_max: float

    @classmethod
    def from_configuration(cls, configuration: Mapping[str, Any]) -> "Preparation":
        cine = configuration[PLANS_KEY]
        return cls(
            configuration["spacing"] if cine["resample"] else None,
            cine["clip_percentiles"],
            configuration["architecture"]["arch_kwargs"]["intensity_max"],
        )

    def size(self, shape: Sequence[int], spacing_mm: Sequence[float]) -> tuple[int, ...]:
        """The prepared ``(y, x)`` size of an image."""
        ratios = np.divide(spacing_mm, self.spacing_mm or spacing_mm)
        return tuple(max(1, round(float(length))) for length in np.multiply(shape, ratios))

    def apply(
        self,
        images: np.ndarray,
        limits: tuple[float, float],
        size: Sequence[int],
        device: torch.device | None = None,
    ) -> Tensor:
        """``(n, y, x)`` images as ``(n, 1, *size)``, given the whole cine's intensity range."""
        tensor = scaled(images, limits, device, self.intensity_max)[:, None]
        return F.interpolate(tensor, tuple(size), mode="bicubic", antialias=True)


def window_indices(frames: int, *, k: int, cyclic: bool, stills: bool) -> np.ndarray:
    """For each frame, the ``2k+1`` frames of its window; -1 past the ends of the series.

    >>> window_indices(3, k=1, cyclic=False, stills=False).tolist()
    [[-1, 0, 1], [0, 1, 2], [1, 2, -1]]
    """
    indices = np.arange(frames)[:, None] + np.arange(-k, k + 1) * (not stills)
    return (
        indices % frames if cyclic else np.where((indices >= 0) & (indices < frames), indices, -1)
    )
