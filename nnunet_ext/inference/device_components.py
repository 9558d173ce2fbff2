"""The largest connected component on a GPU, where SciPy's labelling cannot run."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from nnunet_ext.imaging.components import largest_component


def largest_on(device: torch.device) -> Callable[[np.ndarray], np.ndarray]:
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
