"""Dense displacement fields in 2D and 3D.

Images are ``(batch, channel, *space)``. A field is ``(batch, len(space), *space)``, in voxels,
with its components in the order of the array's axes. Fields pull: ``warp(image, field)(p)`` is
``image(p + field(p))``.
"""

from collections.abc import Sequence
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor


def warp(image: Tensor, field: Tensor) -> Tensor:
    """Sample ``image`` linearly at ``p + field(p)``, repeating the border."""
    space = field.shape[2:]
    coordinates = []
    for axis, size in enumerate(space):
        shape = [size if other == axis else 1 for other in range(len(space))]
        position = torch.linspace(-1, 1, size, device=field.device).view(shape)
        coordinates.append(torch.add(position, field[:, axis], alpha=2 / max(size - 1, 1)))
    grid = torch.stack(coordinates[::-1], dim=-1)
    return F.grid_sample(image, grid, padding_mode="border", align_corners=True)


def compose(first: Tensor, second: Tensor) -> Tensor:
    """The field that follows ``first`` and then ``second`` from where ``first`` ends."""
    return first + warp(second, first)


def resize(image: Tensor, space: Sequence[int]) -> Tensor:
    """Resample linearly to another number of voxels over the same extent."""
    if tuple(space) == image.shape[2:]:
        return image
    return F.interpolate(image, tuple(space), mode="bilinear" if len(space) == 2 else "trilinear")


def resize_field(field: Tensor, space: Sequence[int]) -> Tensor:
    """Resample a field and express it in the new voxels."""
    ratios = field.new_tensor([new / old for new, old in zip(space, field.shape[2:], strict=True)])
    return resize(field * ratios.view(-1, *[1] * len(space)), space)


@lru_cache(maxsize=128)
def _gaussian_matrix(size: int, sigma: float, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        index = torch.arange(size, dtype=torch.float32, device=device)
        distance = (index[:, None] - index).abs() / sigma
        weights = torch.where(distance <= 3, torch.exp(-0.5 * distance**2), 0)
        return weights / weights.sum(dim=1, keepdim=True)


def smooth(image: Tensor, sigma: float | Sequence[float]) -> Tensor:
    """Gaussian filter, as one matrix product per axis: far faster than a thin convolution."""
    shape = image.shape
    sigmas = sigma if isinstance(sigma, Sequence) else [sigma] * (image.ndim - 2)
    for axis, width in enumerate(sigmas, start=2):
        if width <= 0:
            continue
        matrix = _gaussian_matrix(shape[axis], float(width), image.device)
        if axis == len(shape) - 1:
            image = image.reshape(-1, shape[axis]) @ matrix.T
        else:
            image = matrix @ image.reshape(shape[:axis].numel(), shape[axis], -1)
    return image.reshape(shape)


def gradient(image: Tensor) -> Tensor:
    """Central differences along each spatial axis, concatenated along the channels."""
    return torch.cat(torch.gradient(image, dim=list(range(2, image.ndim))), dim=1)


def jacobian_determinant(field: Tensor) -> Tensor:
    """Local volume ratio of ``p + field(p)``, ``(batch, *space)``; at most 0 where it folds."""
    rank = field.shape[1]
    j = [list(gradient(field[:, row : row + 1]).unbind(1)) for row in range(rank)]
    for axis in range(rank):
        j[axis][axis] = j[axis][axis] + 1
    if rank == 2:
        return j[0][0] * j[1][1] - j[0][1] * j[1][0]
    return (
        j[0][0] * (j[1][1] * j[2][2] - j[1][2] * j[2][1])
        - j[0][1] * (j[1][0] * j[2][2] - j[1][2] * j[2][0])
        + j[0][2] * (j[1][0] * j[2][1] - j[1][1] * j[2][0])
    )
