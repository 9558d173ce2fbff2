"""Optical flow between neighbouring cine frames: dense, coarse-to-fine Lucas-Kanade.

Every operation is local, so the flow does not depend on the crop or the batch.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from nnunet_ext.motion.warping import gradient, resize_field, smooth, warp

# Trained weights depend on these constants.
PYRAMID = (
    (4, 2, 1.5),
    (2, 3, 2.4),
)  # shrink factor, iterations, window sigma in that level's pixels
DAMPING = 5e-3  # squared intensity gradient below which the flow is taken from the surroundings


@torch.no_grad()
def optical_flow(target: Tensor, source: Tensor) -> Tensor:
    """The field for which ``warp(source, field)`` matches ``target``.

    Both are ``(batch, 1, y, x)`` with intensities of about 0 to 1. With ``g`` the image gradient,
    ``r`` the residual and ``<>`` a Gaussian window, each iteration solves
    ``(<g g'> + d I) u_new = <g (g'u - r) + d u>``.
    """
    field = target.new_zeros(len(target), 2, 1, 1)
    for shrink, iterations, sigma in PYRAMID:
        fixed, moving = (F.avg_pool2d(image, shrink, ceil_mode=True) for image in (target, source))
        slope = gradient(fixed)
        field = resize_field(field, fixed.shape[2:])
        dy, dx = slope.split(1, dim=1)
        yy, xy, xx = smooth(torch.cat([dy * dy, dy * dx, dx * dx], dim=1), sigma).split(1, dim=1)
        yy, xx = yy + DAMPING, xx + DAMPING
        determinant = yy * xx - xy * xy
        diagonal, off_diagonal = torch.cat([xx, yy], dim=1) / determinant, xy / determinant
        for _ in range(iterations):
            along = (slope * field).sum(dim=1, keepdim=True) + fixed - warp(moving, field)
            pull = smooth(torch.addcmul(DAMPING * field, slope, along), sigma)
            field = diagonal * pull - off_diagonal * pull.flip(1)
    return resize_field(field, target.shape[2:])
