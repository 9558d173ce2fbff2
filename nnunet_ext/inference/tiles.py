"""A stock network over an input of any size, in as few tiles as will do."""

import math
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nnunet_ext.hardware import batch_voxels
from nnunet_ext.inference.model import Model

WHOLE_VOXELS = 128**3


def tiled_logits(model: Model, volume: Tensor, *, overlap: float, mirror: bool) -> Tensor:
    """``(class, z, y, x)`` logits for a prepared volume; a 2D model takes it slice by slice."""
    patch = _tile_size(model, volume.shape)
    planar = len(model.configuration["patch_size"]) == 2
    missing = np.maximum(np.subtract(patch, volume.shape), 0).tolist()
    padded = F.pad(volume, [n for m in missing[::-1] for n in (m // 2, m - m // 2)])
    starts = [
        np.linspace(0, size - tile, math.ceil((size - tile) / max(tile * (1 - overlap), 1)) + 1)
        for size, tile in zip(padded.shape, patch, strict=True)
    ]
    tiles = [
        tuple(
            slice(round(start), round(start) + tile)
            for start, tile in zip(corner, patch, strict=True)
        )
        for corner in product(*starts)
    ]
    z, y, x = (
        torch.exp(-32 * ((torch.arange(n) - n // 2) / n) ** 2).to(volume.device) for n in patch
    )
    weight = (z[:, None, None] * y[:, None] * x).clamp(min=1e-9)
    total, weights = (
        volume.new_zeros(len(model.label_values), *padded.shape),
        torch.zeros_like(padded),
    )
    batch = max(1, batch_voxels(model.device) // math.prod(patch))
    for first in range(0, len(tiles), batch):
        group = tiles[first : first + batch]
        images = torch.stack([padded[tile] for tile in group])
        logits = model.logits(images if planar else images[:, None], mirror=mirror)
        for tile, each in zip(group, logits[:, :, None] if planar else logits, strict=True):
            total[:, *tile].addcmul_(each, weight)
            weights[tile] += weight
    inside = [slice(m // 2, m // 2 + size) for m, size in zip(missing, volume.shape, strict=True)]
    return total.div_(weights)[:, *inside]


def _tile_size(model: Model, shape: torch.Size) -> list[int]:
    """The training patch, or the whole input where the normalisation does not depend on it."""
    patch = model.configuration["patch_size"]
    architecture = model.configuration["architecture"]["arch_kwargs"]
    if (
        "BatchNorm" in str(architecture.get("norm_op"))
        and shape[-len(patch) :].numel() <= WHOLE_VOXELS
    ):
        multiple = np.prod(architecture["strides"], axis=0)
        patch = (-(-np.array(shape[-len(patch) :]) // multiple) * multiple).tolist()
    return [1] * (3 - len(patch)) + patch
