"""OF-net over a whole cine: the heart is found once, and each slice goes through as a sequence."""

import math
from collections.abc import Callable

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from nnunet_ext.hardware import batch_voxels
from nnunet_ext.imaging.separable import along_axes, linear_matrix
from nnunet_ext.imaging.series import Series
from nnunet_ext.inference import regions
from nnunet_ext.inference.model import Model
from nnunet_ext.inference.regions import Box, Prediction
from nnunet_ext.networks.preparation import PLANS_KEY, Preparation, intensity_range

MARGIN_MM = 15.0
SCOUT_SLICES = 12


def segment_cine(
    model: Model, series: Series, advance: Callable[[float], None]
) -> list[Prediction]:
    """Labels for each frame of a series in the standard axis order."""
    preparation = Preparation.from_configuration(model.configuration)
    shape, spacing_mm = series.grid.shape, series.grid.spacing_mm[1:]
    limits = intensity_range(series.pixels, preparation.clip_percentiles)
    size = preparation.size(shape[1:], spacing_mm.tolist())

    def prepared(images: np.ndarray) -> Tensor:
        return preparation.apply(images, limits, size, model.device)

    heart = _scout(model, series, prepared)
    if heart is None:
        advance(1)
        return [Prediction(np.zeros(shape, dtype=np.uint8)) for _ in series.pixels]
    margin = np.ceil(MARGIN_MM / spacing_mm * size / shape[1:]).astype(int).tolist()
    matrices = [linear_matrix(*pair) for pair in zip(size, shape[1:], strict=True)]
    mirror = model.mirrors(len(series))
    while True:
        box = _network_box(model, heart, margin, size)
        to_image, filled = regions.back_to_image(matrices, box)
        parts = []
        voxels = len(series) * math.prod(part.stop - part.start for part in box)
        count = max(1, batch_voxels(model.device) // voxels)
        for first in range(0, shape[0], count):
            group = series.pixels[:, first : first + count]
            frames = prepared(group.reshape(-1, *shape[1:]))[:, :, *box]
            logits = _logits(
                model, frames, stills=series.stills, slices=group.shape[1], mirror=mirror
            )
            logits = logits.transpose(0, 1).unflatten(1, group.shape[:2])
            parts.append(regions.decide(along_axes(logits, to_image)))
            advance(group.shape[1] / shape[0])
        labels, unsure = (np.concatenate(each, axis=1) for each in zip(*parts, strict=True))
        found = [
            regions.cleaned(model, *each, (slice(0, shape[0]), *filled), series.grid)
            for each in zip(model.label_values[labels], unsure, strict=True)
        ]
        used = np.any([each.labels[:, *filled].any(axis=0) for each in found], axis=0)
        if not regions.reaches_edge(used, filled, shape[1:]):
            return found
        heart, margin = box, [2 * each for each in margin]


def _logits(
    model: Model, frames: Tensor, *, stills: bool, slices: int = 1, mirror: bool = False
) -> Tensor:
    height, width = frames.shape[2:]
    multiple = model.networks[0].size_multiple
    padded = F.pad(frames, (0, -width % multiple, 0, -height % multiple))
    return model.logits(padded, "forward_sequence", mirror=mirror, stills=stills, slices=slices)[
        ..., :height, :width
    ]


def _scout(model: Model, series: Series, prepared: Callable[[np.ndarray], Tensor]) -> Box | None:
    """The heart's box, from one whole image of each slice at alternating times."""
    slices = series.grid.shape[0]
    chosen = np.unique(np.linspace(0, slices - 1, SCOUT_SLICES).round().astype(int))
    # Starting from the brightest frame makes the result independent of the first phase saved.
    first = int(series.pixels[:, slices // 2].sum(axis=(1, 2), dtype=float).argmax())
    frames = (first + np.arange(len(chosen)) % 2 * (len(series) // 2)) % len(series)
    images = prepared(series.pixels[frames, chosen])
    found = [
        regions.decide(_logits(model, few, stills=True).transpose(0, 1))[0]
        for few in images.split(4)
    ]
    box = regions.find_all(model, np.concatenate(found))
    return box and box[1:]


def _network_box(model: Model, heart: Box, margin: list[int], size: tuple[int, ...]) -> Box:
    multiple = model.networks[0].size_multiple
    # Less than a training patch gives too little context; much more only costs time.
    patch = model.configuration[PLANS_KEY].get("training_patch")
    smallest = [min(patch or length, 128) for length in model.configuration["patch_size"]]
    box = regions.widened(heart, margin, smallest, size)
    rounded = [-(-(part.stop - part.start) // multiple) * multiple for part in box]
    return regions.widened(box, [0, 0], rounded, size)
