"""Carrying labels along a chain of registered images, from the drawn ones on both sides.

What travels is each outline's signed distance, so that two estimates blend into one smooth outline.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from nnunet_ext.hardware import CPU_BATCH_VOXELS
from nnunet_ext.imaging.geometry import bounding_box
from nnunet_ext.imaging.labels import LV, MYO, RV, STRUCTURES
from nnunet_ext.motion.registration import Fields
from nnunet_ext.motion.warping import compose, jacobian_determinant, resize_field, smooth, warp
from nnunet_ext.propagation.links import Run, gaps

FAR_MM = 20.0
OUTLINE_SIGMA_VOXELS = 0.6
_PAINTING_ORDER = (RV, MYO, LV)


@dataclass
class Reliability:
    """Evidence gathered while propagating."""

    overlap: dict[str, np.ndarray] = field(default_factory=lambda: defaultdict(lambda: np.zeros(2)))
    folded_voxels: int = 0
    registered_voxels: int = 0

    def count_folds(self, *fields: Tensor) -> None:
        size = max(1, CPU_BATCH_VOXELS // fields[0][0, 0].numel())
        for each in (one for batch in fields for one in batch.split(size)):
            determinant = jacobian_determinant(each)
            if determinant.min() <= 0:
                self.folded_voxels += int((determinant <= 0).sum())
            self.registered_voxels += determinant.numel()

    def compare(self, forward: np.ndarray, backward: np.ndarray) -> None:
        """Add one image's labels, as carried from either side."""
        for name, label in STRUCTURES.items():
            first, second = forward == label, backward == label
            sizes = np.count_nonzero(first) + np.count_nonzero(second)
            self.overlap[name] += np.count_nonzero(first & second), sizes

    def summary(self) -> dict[str, float | None]:
        result: dict[str, float | None] = {}
        for name in STRUCTURES:
            shared, total = self.overlap[name]
            result[f"{name}_agreement_dice"] = round(2 * shared / total, 4) if total else None
        result["folded_percent"] = round(
            100 * self.folded_voxels / max(self.registered_voxels, 1), 4
        )
        return result


def _region(labels: np.ndarray, label: int, *, with_pool: bool) -> np.ndarray:
    if label != MYO or not with_pool:  # without a pool to hollow it out again, a ring stays a ring
        return labels == label
    wall = labels == MYO
    inside = wall | (
        (labels == LV) & wall.any()
    )  # the epicardium's outline is the one that travels
    return ndimage.binary_fill_holes(inside) if labels.ndim == 2 else inside


def _signed_distance(region: np.ndarray, spacing_mm: Sequence[float]) -> np.ndarray:
    distance = np.full(region.shape, FAR_MM, dtype=np.float32)
    if region.any():
        near, tight = (
            bounding_box(region, margin) for margin in (FAR_MM / np.array(spacing_mm), 1)
        )
        distance[near] = (
            ndimage.distance_transform_edt(~region[near], spacing_mm) - min(spacing_mm) / 2
        )
        depth = ndimage.distance_transform_edt(region[tight], spacing_mm) - min(spacing_mm) / 2
        distance[tight] = np.where(region[tight], -depth, distance[tight])
    return distance.clip(max=FAR_MM)


def _paint(inside: dict[int, Tensor]) -> np.ndarray:
    """Labels from each outline's mask."""
    labels = torch.zeros_like(next(iter(inside.values())), dtype=torch.uint8)
    for label in _PAINTING_ORDER:
        if label in inside:
            labels += inside[label] * (label - labels)
    return labels.cpu().numpy()


def _pulls(run: Run, fields: Fields, start: int, stop: int) -> Iterator[tuple[int, Tensor]]:
    """Each image between two keys, with the two fields that pull those keys onto it."""
    to_next, to_previous = (dict(zip(run.links, each, strict=True)) for each in fields)
    count, totals = len(run.labels), list[Tensor]()
    for distance in range(1, stop - start):
        step = torch.stack(
            [to_previous[(start + distance - 1) % count], to_next[(stop - distance) % count]]
        )
        totals.append(compose(step, totals[-1]) if totals else step)
    for index, (forward, backward) in enumerate(zip(totals, totals[::-1], strict=True), start + 1):
        yield index, torch.stack([forward[0], backward[1]])


def carry(run: Run, reliability: Reliability) -> np.ndarray:
    """The run's labels with their gaps filled.

    Drawn voxels keep their labels, and no structure is added to an image in which it is known.
    """
    labels, fields = run.labels, run.fields()
    count, space, device = len(labels), labels.shape[1:], fields[0].device
    reliability.count_folds(*fields)
    shared: dict[tuple[int, int], list[int]] = defaultdict(list)
    for label, flags in zip(STRUCTURES.values(), run.known.T, strict=True):
        for gap in gaps(flags, cyclic=run.cyclic):
            shared[gap].append(label)

    @cache
    def outline(key: int, label: int) -> Tensor:
        region = _region(labels[key], label, with_pool=bool(run.known[:, LV - 1].any()))
        distance = torch.from_numpy(_signed_distance(region, run.spacing_mm)).to(device)
        return smooth(distance[None, None], OUTLINE_SIGMA_VOXELS)[0, 0]

    # Per image and label, where the outline is by each estimate: forward, backward and blended.
    inside: dict[int, dict[int, Tensor]] = defaultdict(dict)
    for (start, stop), own in shared.items():
        sides = torch.stack([outline(key % count, label) for key in (start, stop) for label in own])
        sides = sides.unflatten(0, (2, len(own)))
        depths = sides.flatten(2).amin(dim=2).neg().T.tolist()
        for index, pulls in _pulls(run, fields, start, stop):
            estimates = warp(sides, resize_field(pulls, space)).unbind(1)
            for label, (a, b), (depth_a, depth_b) in zip(own, estimates, depths, strict=True):
                # An outline that is absent on one side shrinks to nothing on the way there.
                blend = torch.lerp(
                    a if depth_a > 0 else b + max(depth_b, 0),
                    b if depth_b > 0 else a + max(depth_a, 0),
                    (index - start) / (stop - start),
                )
                inside[index % count][label] = torch.stack([a, b, blend]).signbit()  # below 0

    result = labels.copy()
    for index, masks in inside.items():
        forward, backward, blended = _paint(masks)
        result[index] = np.where(labels[index] > 0, labels[index], blended)
        reliability.compare(forward, backward)
    return result
