"""Finding the heart in a first prediction, and tidying the final one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from nnunet_ext.imaging.geometry import bounding_box
from nnunet_ext.imaging.labels import LV, MYO

Box = tuple[slice, ...]


@dataclass(frozen=True)
class Prediction:
    """One frame's labels, and the share of their voxels of which the model was unsure."""

    labels: np.ndarray
    doubt: float = 0.0


def find_heart(labels: np.ndarray) -> Box | None:
    """The box round the connected structures that hold most of the LV and its wall."""
    parts, count = ndimage.label(labels > 0, np.ones((3,) * labels.ndim))
    if not count:
        return None
    inside = parts > 0
    weights = np.where(np.isin(labels[inside], (LV, MYO)), 1.0, 0.2)
    return bounding_box(parts == np.bincount(parts[inside], weights).argmax())


def widened(box: Box, margin: Sequence[int], at_least: Sequence[int], shape: Sequence[int]) -> Box:
    """``box`` with a margin and a smallest size, moved to lie within ``shape``."""
    parts = []
    for part, extra, smallest, limit in zip(box, margin, at_least, shape, strict=True):
        size = min(max(part.stop - part.start + 2 * extra, smallest), limit)
        start = min(max((part.start + part.stop - size) // 2, 0), limit - size)
        parts.append(slice(int(start), int(start + size)))
    return tuple(parts)


def within(inner: Box, outer: Box) -> Box:
    """A box that was counted from the corner of ``outer``, counted as ``outer`` is."""
    return tuple(
        slice(b.start + a.start, b.start + a.stop) for a, b in zip(inner, outer, strict=True)
    )


def reaches_edge(mask: np.ndarray, box: Box, shape: Sequence[int]) -> bool:
    """Whether a mask of the box's size touches a side that is not also the image's."""
    if not mask.any():
        return False
    return any(
        (used.start == 0 and part.start > 0) or (used.stop == size and part.stop < limit)
        for used, part, size, limit in zip(bounding_box(mask), box, mask.shape, shape, strict=True)
    )


def back_to_image(matrices: Sequence[np.ndarray], box: Box) -> tuple[list[np.ndarray], Box]:
    """The parts of resampling matrices that need only ``box``, and the box that they fill."""
    parts, filled = [], []
    for matrix, part in zip(matrices, box, strict=True):
        (rows,) = bounding_box(matrix[:, part].sum(axis=1) > 0.5)
        parts.append(matrix[rows, part] / matrix[rows, part].sum(axis=1, keepdims=True))
        filled.append(rows)
    return parts, tuple(filled)


UNSURE_MARGIN = 1.5  # between the two highest logits: odds of under 4.5 to 1


def decide(logits: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's class, and whether it was a close call, from ``(class, ...)`` logits."""
    # A loop over the few classes is several times faster than argmax on a CPU.
    best, second = logits[0], torch.full_like(logits[0], -torch.inf)
    classes = torch.zeros(best.shape, dtype=torch.uint8, device=best.device)
    for index, candidate in enumerate(logits[1:], start=1):
        classes.masked_fill_(candidate > best, index)
        second, best = (
            torch.maximum(second, torch.minimum(best, candidate)),
            torch.maximum(best, candidate),
        )
    return classes.cpu().numpy(), (best - second < UNSURE_MARGIN).cpu().numpy()


def pasted(labels: np.ndarray, unsure: np.ndarray, box: Box, shape: Sequence[int]) -> Prediction:
    whole = np.zeros(shape, dtype=np.uint8)
    whole[box] = labels
    inside = labels > 0
    return Prediction(whole, np.count_nonzero(unsure & inside) / max(int(inside.sum()), 1))
