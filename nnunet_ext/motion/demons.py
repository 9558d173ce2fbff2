"""Batched multi-scale diffeomorphic registration in PyTorch, in 2D and 3D.

Each iteration takes a smooth step of under half a voxel and composes it with the field so far.
"""

import torch
from torch import Tensor

from nnunet_ext.motion.tasks import Demons
from nnunet_ext.motion.warping import (
    compose,
    gradient,
    jacobian_determinant,
    resize,
    resize_field,
    smooth,
    warp,
)

MAX_STEP_VOXELS = 0.45
MAX_VOLUME_RATIO = 4.0  # either way; more would also stall the inversion
INVERSE_VOLUME_RATIO = 100.0
INVERSION_STEPS, INVERSION_TOLERANCE_VOXELS = 30, 0.1


@torch.no_grad()
def register(fixed: Tensor, moving: Tensor, settings: Demons) -> tuple[Tensor, Tensor]:
    """The fields that pull ``moving`` onto ``fixed`` and the reverse. Neither folds."""
    rank = fixed.ndim - 2
    field = fixed.new_zeros(len(fixed), rank, *[1] * rank)
    for shrink, iterations in settings.levels:
        space = [max(round(size / shrink), 2) for size in fixed.shape[2:]]
        target, source = (
            resize(smooth(each, 0.4 * (shrink - 1)), space) for each in (fixed, moving)
        )
        field, slope = resize_field(field, space), gradient(target)
        for _ in range(iterations):
            warped = warp(source, field)
            both, residual = (slope + gradient(warped)).mul_(0.5), target - warped
            energy = both.square().sum(dim=1, keepdim=True)
            sums = smooth(torch.cat([both * residual, energy], dim=1), settings.step_sigma)
            step = sums[:, :rank] / (sums[:, rank:] + settings.damping)
            step *= (1 + step.square().sum(dim=1, keepdim=True) / MAX_STEP_VOXELS**2).rsqrt()
            field = smooth(compose(step, field), settings.field_sigma)
    field = _unfolded(resize_field(field, fixed.shape[2:]), MAX_VOLUME_RATIO)
    return field, _unfolded(invert(field), INVERSE_VOLUME_RATIO)


def invert(field: Tensor) -> Tensor:
    """By damped fixed-point iteration, with more steps for a field that strains more."""
    inverse = -field
    for _ in range(INVERSION_STEPS):
        error = compose(inverse, field)
        worst = error.flatten(1).abs().amax(dim=1).view(-1, *[1] * (field.ndim - 1))
        if worst.max() < INVERSION_TOLERANCE_VOXELS:
            break
        inverse = inverse - 0.6 * error * (worst >= INVERSION_TOLERANCE_VOXELS)
    return inverse


def _unfolded(field: Tensor, ratio: float) -> Tensor:
    """Smooth a field, just where it changes volume by more than ``ratio``, until it does not."""
    while True:
        determinant = jacobian_determinant(field)[:, None]
        least, most = determinant.aminmax()
        if not (least < 1 / ratio or most > ratio):
            return field
        tight = (determinant < 1 / ratio) | (determinant > ratio)
        near = (smooth(tight.float(), 2.0) * 30).clamp(max=1)
        field = torch.lerp(field, 0.99 * smooth(field, 1.0), near)
