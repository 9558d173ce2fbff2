"""Dense displacement fields in 2D and 3D.

Images are ``(batch, channel, *space)``. A field is ``(batch, len(space), *space)``, in voxels,
with its components in the order of the array's axes. Fields pull: ``warp(image, field)(p)`` is
``image(p + field(p))``.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from nnunet_ext.imaging.separable import along_axes, gaussian_matrix


def warp(image: Tensor, field: Tensor) -> Tensor:
    """Sample ``image`` linearly at ``p + field(p)``, repeating the border."""
    positions = [_position(field, axis) for axis in range(field.shape[1])]
    if len(positions) == 3:
        return volume_sampler(positions, image.shape[2:])(image)
    return _sample(image, _grid(positions, image.shape[2:]))


def volume_sampler(positions: Sequence[Tensor], space: Sequence[int]) -> Callable[[Tensor], Tensor]:
    """A function that samples volumes at z, y and x ``positions``, which are overwritten.

    PyTorch vectorises 2D sampling only. With the slices laid end to end as one tall image, two
    such samples and a blend take under half the time of its 3D sampling.
    """
    (depth, height, width), (z, y, x) = space, (each.flatten(1, 2) for each in positions)
    slices = max(depth - 1, 1)
    below = z.clamp_(0, depth - 1).floor().clamp_(max=slices - 1)
    rows = y.clamp_(0, height - 1).add_(below, alpha=height)
    grid, share = _grid((rows, x), (slices * height, width)), z.sub_(below)[:, None]

    def sample(image: Tensor) -> Tensor:
        lower, upper = (
            _sample(each.flatten(2, 3), grid)
            for each in (image[:, :, :slices], image[:, :, -slices:])
        )
        return lower.lerp_(upper, share).unflatten(2, positions[0].shape[1:3])

    return sample


def _position(field: Tensor, axis: int) -> Tensor:
    size = field.shape[2 + axis]
    index = torch.arange(size, dtype=field.dtype, device=field.device)
    return field[:, axis] + index.view(size, *[1] * (field.shape[1] - 1 - axis))


def _grid(positions: Sequence[Tensor], space: Sequence[int]) -> Tensor:
    """Overwrite y and x positions with what ``grid_sample`` takes."""
    y, x = (
        each.mul_(2 / max(size - 1, 1)).sub_(1) for each, size in zip(positions, space, strict=True)
    )
    return torch.view_as_real(torch.complex(x, y))  # interleaves faster than stack


def _sample(image: Tensor, grid: Tensor) -> Tensor:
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
def _gaussian(size: int, sigma: float, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.from_numpy(gaussian_matrix(size, sigma)).to(device)


def smooth(image: Tensor, sigma: float) -> Tensor:
    """Gaussian filter over the spatial axes."""
    if sigma <= 0:
        return image
    return along_axes(image, [_gaussian(n, float(sigma), image.device) for n in image.shape[2:]])


def gradient(image: Tensor) -> Tensor:
    """Central differences along each spatial axis, concatenated along the channels."""
    slopes = image.new_empty(len(image), image.ndim - 2, *image.shape[1:])
    for axis, each in enumerate(slopes.unbind(1), start=2):
        values, slope = image.movedim(axis, 0), each.movedim(axis, 0)
        torch.sub(values[2:], values[:-2], out=slope[1:-1]).mul_(0.5)
        torch.sub(values[1], values[0], out=slope[0])
        torch.sub(values[-1], values[-2], out=slope[-1])
    return slopes.flatten(1, 2)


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
