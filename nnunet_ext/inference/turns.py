"""Views of a slice at fixed angles to the heart, which are the same however the scan is turned."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from nnunet_ext.networks.context import UPSIDE_DOWN
from nnunet_ext.networks.context_net import Reading

VIEWS = 6


def heart_angle(masks: Tensor) -> float:
    """The direction from the first of ``(group, y, x)`` masks to the second, from x towards y."""
    if len(masks) < 2:
        return 0.0
    first, second = (ndimage.center_of_mass(each + 1e-9) for each in masks[:2].cpu().numpy())
    return math.atan2(*np.subtract(second, first))


@dataclass(frozen=True)
class Turns:
    """Some of the ``VIEWS``. They are evenly spaced, and every other one is from behind."""

    angle: float
    views: range

    def of(self, windows: Tensor) -> Tensor:
        """``(slice, 7, y, x)`` windows in each view in turn, on a square."""
        square, sides = [max(windows.shape[2:])] * 2, (windows, windows[:, UPSIDE_DOWN])
        turned = [
            _moved(sides[view % 2], self._matrix(view), square, "bicubic", "zeros")
            for view in self.views
        ]
        return torch.cat(turned).clamp_(0, 1)

    def back(self, reading: Reading, size: Sequence[int]) -> Reading:
        """The mean of the answers for those, on the windows' own ``size``."""
        parts = zip(self.views, *(each.chunk(len(self.views)) for each in reading), strict=True)
        return Reading.mean(
            [
                Reading(_moved(shapes, self._matrix(view).T, size, "bilinear", "border"), presence)
                for view, shapes, presence in parts
            ]
        )

    def _matrix(self, view: int) -> Tensor:
        angle, sign = self.angle + math.tau * view / VIEWS, (-1) ** view
        cos, sin = math.cos(angle), math.sin(angle)
        return torch.tensor([[cos, -sign * sin], [sin, sign * cos]])


def _moved(images: Tensor, matrix: Tensor, size: Sequence[int], mode: str, padding: str) -> Tensor:
    """``matrix`` leads from new pixels to old ones, as x and y from the middle."""
    old, new = (torch.tensor(tuple(each)[::-1]) for each in (images.shape[2:], size))
    affine = F.pad(matrix * new / old[:, None], (0, 1)).to(images.device)
    grid = F.affine_grid(affine[None], [1, 1, *size], align_corners=False)
    return F.grid_sample(images, grid.expand(len(images), -1, -1, -1), mode, padding, False)
