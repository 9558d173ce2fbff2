"""Views of a slice at fixed angles to the heart, which are the same however the scan is turned."""

import math

import numpy as np
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from nnunet_ext.networks.context import UPSIDE_DOWN

VIEWS = 6


def heart_angle(masks: Tensor) -> float:
    """The direction from the first of ``(group, y, x)`` masks to the second, from x towards y."""
    if len(masks) < 2:
        return 0.0
    first, second = (ndimage.center_of_mass(each + 1e-9) for each in masks[:2].cpu().numpy())
    return math.atan2(*np.subtract(second, first))


def turned(windows: Tensor, angle: float, view: int) -> Tensor:
    """``(slice, 7, y, x)`` windows on a square, in one of the ``VIEWS`` of a heart at ``angle``.

    The views are evenly spaced, and every other one is from behind.
    """
    angle, sign = angle + math.tau * view / VIEWS, (-1) ** view
    cos, sin, (height, width) = math.cos(angle), math.sin(angle), windows.shape[2:]
    side = max(height, width)
    matrix = np.array([[cos, -sign * sin, 0], [sin, sign * cos, 0]]) * side / [[width], [height]]
    grid = F.affine_grid(windows.new_tensor(matrix)[None], [1, 1, side, side], align_corners=False)
    seen = windows if sign > 0 else windows[:, UPSIDE_DOWN]
    grids = grid.expand(len(seen), -1, -1, -1)
    return F.grid_sample(seen, grids, "bicubic", align_corners=False).clamp_(0, 1)
