"""What a reader looks at beside a slice: the slices above and below, and the ends of the beat."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

NEIGHBOURS = (-2, -1, 1, 2)
"""A window's channels are the image, its slice in the two key frames, and these neighbours."""

UPSIDE_DOWN = [0, 1, 2, 6, 5, 4, 3]  # those channels, were the stack in the other order
THUMBNAIL_PIXELS, MOST_FRAMES = 48, 50


def neighbour_step(slice_mm: float, neighbour_mm: float) -> int:
    """How many slices apart neighbours are taken.

    >>> [neighbour_step(mm, 9) for mm in (3, 5, 8, 18)]
    [3, 2, 1, 1]
    """
    return max(1, round(neighbour_mm / slice_mm))


def key_frames(pixels: np.ndarray) -> tuple[int, int]:
    """The two most different of ``(frame, z, y, x)`` images, which lie near ED and ES."""
    stride = max(1, min(pixels.shape[2:]) // (2 * THUMBNAIL_PIXELS))
    every = -(-len(pixels) // MOST_FRAMES)
    few = pixels[::every, :: max(1, pixels.shape[1] // 8), ::stride, ::stride]
    small = F.avg_pool2d(torch.from_numpy(few.astype(np.float32)), 2, ceil_mode=True).flatten(1)
    small -= small.mean(dim=0)
    first, second = divmod(int(torch.cdist(small, small).argmax()), len(small))
    return every * first, every * second


def windows(stack: Tensor, keys: Tensor, step: int, chosen: Any = slice(None)) -> Tensor:
    """``(z, 7, y, x)`` from one frame's ``(z, y, x)`` stack and the key frames' ``(2, z, y, x)``.

    ``chosen`` indexes the slices that are wanted. Past the stack's ends the neighbours are blank.
    """
    reach = step * max(NEIGHBOURS)
    padded = F.pad(stack, (0, 0, 0, 0, reach, reach))
    beside = [padded[reach + step * offset :][: len(stack)] for offset in NEIGHBOURS]
    return torch.stack([planes[chosen] for planes in (stack, *keys, *beside)], dim=1)
