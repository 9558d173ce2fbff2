"""Components and oblique resampling in PyTorch, so that a GPU need not wait for the CPU."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nnunet_ext.imaging.components import largest_component
from nnunet_ext.imaging.geometry import Grid
from nnunet_ext.motion.warping import volume_sampler

Step = Callable[[np.ndarray], np.ndarray]


def largest_on(device: torch.device) -> Step:
    return largest_component if device.type == "cpu" else partial(by_spreading, device=device)


def by_spreading(mask: np.ndarray, device: torch.device) -> np.ndarray:
    """Each voxel takes its neighbours' highest number, and then that voxel's, until all rest."""
    inside = torch.as_tensor(np.ascontiguousarray(mask), device=device)
    numbers = torch.arange(inside.numel(), device=device).view(inside.shape) * inside
    while True:
        highest = F.max_pool3d(numbers[None].double(), 3, stride=1, padding=1)[0].long() * inside
        highest = highest.take(highest) * inside
        if torch.equal(highest, numbers):
            return (inside & (numbers == numbers[inside].bincount().argmax())).cpu().numpy()
        numbers = highest


def resampler_on(device: torch.device, source: Grid, target: Grid) -> Step:
    """``resample_image`` for each phase of a scan."""
    if device.type == "cpu":
        from nnunet_ext.imaging.resampling import resample_image

        return partial(resample_image, source=source, target=target)
    sample = sampler(source, target, device)

    def resample(volume: np.ndarray) -> np.ndarray:
        native = torch.from_numpy(volume.astype(np.float32, order="C")).to(device)
        return sample(native[None])[0].cpu().numpy()

    return resample


def sampler(source: Grid, target: Grid, device: torch.device) -> Callable[[Tensor], Tensor]:
    """Linear interpolation of ``(channel, z, y, x)`` tensors, with 0 outside the source."""
    origin, *ends = source.to_index(target.to_patient(np.eye(4, 3, k=-1)))
    z, y, x = (torch.arange(size, device=device) for size in target.shape)
    positions = [
        (start + dz * z)[:, None, None] + (dy * y[:, None] + dx * x)
        for start, dz, dy, dx in np.vstack([origin, ends - origin]).T.tolist()
    ]
    inside = torch.ones(target.shape, device=device)
    for position, size in zip(positions, source.shape, strict=True):
        inside *= (position - (size - 1) / 2).abs_().le_(size / 2)
    sample = volume_sampler([each[None] for each in positions], source.shape)
    return lambda volume: sample(volume[None])[0].mul_(inside)
