"""Finding the heart in a first prediction, and tidying the final one."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from nnunet_ext.imaging.components import keep_largest
from nnunet_ext.imaging.geometry import AxisOrder, Grid, bounding_box
from nnunet_ext.imaging.labels import LV, MYO, RV, LabelSet
from nnunet_ext.inference.model import Model
from nnunet_ext.inference.on_device import largest_on
from nnunet_ext.measures.doubt import Doubt

Box = tuple[slice, ...]


@dataclass(frozen=True)
class Prediction:
    """One frame's labels, and what the model doubted there."""

    labels: np.ndarray
    doubt: Doubt = field(default_factory=Doubt)


def find_heart(labels: np.ndarray) -> Box | None:
    """The box round the connected structures that hold most of the LV and its wall."""
    parts, count = ndimage.label(labels > 0, np.ones((3,) * labels.ndim))
    if not count:
        return None
    inside = parts > 0
    weights = np.where(np.isin(labels[inside], (LV, MYO)), 1.0, 0.2)
    return bounding_box(parts == np.bincount(parts[inside], weights).argmax())


def find_all(model: Model, classes: np.ndarray) -> Box | None:
    """The box round the heart, and round further structures, which need not touch it."""
    labels = model.label_values[classes]
    if (heart := find_heart(labels)) is None or not model.label_set.further:
        return heart
    wanted = labels > RV
    wanted[heart] = True
    return bounding_box(wanted)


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


def reordered(box: Box, shape: Sequence[int], order: AxisOrder) -> Box:
    """Where ``order`` takes a box of an array of ``shape``."""
    return tuple(
        slice(shape[axis] - box[axis].stop, shape[axis] - box[axis].start) if flip else box[axis]
        for axis, flip in zip(order.axes, order.flips, strict=True)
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


def count(labels: np.ndarray, label_set: LabelSet) -> np.ndarray:
    """Voxels per ``(slice, value - 1)``."""
    return np.array(
        [np.bincount(each[each > 0], minlength=label_set.ignore)[1:] for each in labels]
    )


def changes_ml(
    before: np.ndarray, after: np.ndarray, label_set: LabelSet, voxel_ml: float
) -> tuple[np.ndarray, np.ndarray]:
    """What was removed and what was added, each as ``(1, slice, value - 1)``."""
    changed = before != after
    removed, added = (count(each * changed, label_set)[None] * voxel_ml for each in (before, after))
    return removed, added


def keep_heart(model: Model, labels: np.ndarray, *, thick_slices: bool) -> np.ndarray:
    """Without stray islands, in place."""
    largest = largest_on(model.device)
    return keep_largest(labels, model.label_set, thick_slices=thick_slices, largest=largest)


def pasted(labels: np.ndarray, box: Box, shape: Sequence[int]) -> np.ndarray:
    whole = np.zeros(shape, dtype=np.uint8)
    whole[box] = labels
    return whole


def cleaned(model: Model, raw: np.ndarray, unsure: np.ndarray, box: Box, grid: Grid) -> Prediction:
    """A plain network's labels for a ``box`` of ``grid``, without stray islands."""
    order = grid.standard_order()
    labels = raw.copy()
    keep_heart(model, order.apply(labels), thick_slices=grid.is_stack)
    inside = labels > 0
    share = np.count_nonzero(unsure & inside) / max(int(inside.sum()), 1)
    z = reordered(box, grid.shape, order)[0].indices(slices := grid.shape[order.axes[0]])
    changes = changes_ml(order.apply(raw), order.apply(labels), model.label_set, grid.voxel_ml)
    padded = (np.pad(each, ((0, 0), (z[0], slices - z[1]), (0, 0))) for each in changes)
    return Prediction(pasted(labels, box, grid.shape), Doubt(share, *padded))
