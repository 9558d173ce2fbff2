"""Carrying labels along a chain of registered images, from the drawn ones on both sides.

What travels is each outline's signed distance, so that two estimates blend into one smooth outline.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from nnunet_ext.imaging.geometry import bounding_box
from nnunet_ext.imaging.labels import LV, MYO, RV, STRUCTURES
from nnunet_ext.motion.warping import compose, jacobian_determinant, resize_field, smooth, warp

FAR_MM = 20.0
OUTLINE_SIGMA_VOXELS = 0.6
_PAINTING_ORDER = (RV, MYO, LV)


@dataclass(frozen=True)
class Chain:
    """Registrations of neighbouring images, possibly on a coarser grid than the labels'.

    ``to_next[i]`` pulls image ``i + 1`` onto image ``i``; ``to_previous[i]`` is its inverse.
    """

    to_next: dict[int, Tensor]
    to_previous: dict[int, Tensor]
    length: int

    @classmethod
    def of(cls, links: list[int], fields: tuple[Tensor, Tensor], length: int) -> "Chain":
        to_next, to_previous = (dict(zip(links, each, strict=True)) for each in fields)
        return cls(to_next, to_previous, length)

    def fields(self, key: int, direction: int, steps: int) -> Iterator[tuple[int, Tensor]]:
        """Each image up to ``steps`` from ``key``, with the field that pulls ``key`` onto it."""
        total = None
        for distance in range(1, steps + 1):
            index = (key + direction * distance) % self.length
            step = (
                self.to_previous[(index - 1) % self.length]
                if direction > 0
                else self.to_next[index]
            )[None]
            total = step if total is None else compose(step, total)
            yield index, total


@dataclass
class Reliability:
    """Evidence gathered while propagating."""

    overlap: dict[str, np.ndarray] = field(default_factory=lambda: defaultdict(lambda: np.zeros(2)))
    folded_voxels: int = 0
    registered_voxels: int = 0

    def count_folds(self, *fields: Tensor) -> None:
        for each in (one for batch in fields for one in batch.split(4)):
            determinant = jacobian_determinant(each)
            self.folded_voxels += int((determinant <= 0).sum())
            self.registered_voxels += determinant.numel()

    def summary(self) -> dict[str, float | None]:
        result: dict[str, float | None] = {}
        for name in STRUCTURES:
            shared, total = self.overlap[name]
            result[f"{name}_agreement_dice"] = round(2 * shared / total, 4) if total else None
        result["folded_percent"] = round(
            100 * self.folded_voxels / max(self.registered_voxels, 1), 4
        )
        return result


def gaps(keys: Sequence[int], length: int, *, cyclic: bool) -> list[tuple[int, int]]:
    """Pairs of neighbouring keys with images between them. The last may run past ``length``."""
    ends = [*keys, keys[0] + length] if cyclic and len(keys) else list(keys)
    return [(a, b) for a, b in zip(ends, ends[1:], strict=False) if b - a > 1]  # noqa: RUF007


def links_needed(known: np.ndarray, *, cyclic: bool) -> list[int]:
    """The ``i`` for which images ``i`` and ``i + 1`` must be registered."""
    spans = (
        gap
        for flags in known.T
        for gap in gaps(np.flatnonzero(flags).tolist(), len(known), cyclic=cyclic)
    )
    return sorted({index % len(known) for a, b in spans for index in range(a, b)})


def _region(labels: np.ndarray, label: int, *, with_pool: bool) -> np.ndarray:
    if label != MYO or not with_pool:  # without a pool to hollow it out again, a ring stays a ring
        return labels == label
    wall = labels == MYO
    inside = wall | (
        (labels == LV) & wall.any()
    )  # the epicardium's outline is the one that travels
    return ndimage.binary_fill_holes(inside) if labels.ndim == 2 else inside


def _signed_distance(region: np.ndarray, spacing_mm: Sequence[float]) -> Tensor:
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
    return smooth(torch.from_numpy(distance.clip(max=FAR_MM))[None, None], OUTLINE_SIGMA_VOXELS)


def _paint(inside: dict[int, Tensor], shape: Sequence[int]) -> np.ndarray:
    labels = np.zeros(shape, dtype=np.uint8)
    for label in _PAINTING_ORDER:
        if label in inside:
            labels[inside[label].numpy()] = label
    return labels


def carry(
    labels: np.ndarray,
    known: np.ndarray,
    chain: Chain,
    spacing_mm: Sequence[float],
    reliability: Reliability,
    *,
    cyclic: bool,
) -> np.ndarray:
    """Fill ``(image, *space)`` labels, given ``(image, structure)`` flags of where each is known.

    Drawn voxels keep their labels, and no structure is added to an image in which it is known.
    """
    count, space = len(labels), labels.shape[1:]
    shared: dict[tuple[int, int], list[int]] = defaultdict(list)
    for label, flags in zip(STRUCTURES.values(), known.T, strict=True):
        for gap in gaps(np.flatnonzero(flags).tolist(), count, cyclic=cyclic):
            shared[gap].append(label)
    with_pool = bool(known[:, LV - 1].any())
    outlines = {
        (key, label): _signed_distance(_region(labels[key], label, with_pool=with_pool), spacing_mm)
        for key, label in {
            (end % count, label) for gap, own in shared.items() for end in gap for label in own
        }
    }
    # Per image and direction (forward, backward, blended), where each outline is.
    inside: dict[int, list[dict[int, Tensor]]] = defaultdict(lambda: [{}, {}, {}])
    for (start, stop), own in shared.items():
        sides = [
            torch.cat([outlines[key % count, label] for label in own], dim=1)
            for key in (start, stop)
        ]
        depths = [-side.flatten(2).amin(dim=2)[0] for side in sides]
        forward = dict(chain.fields(start, 1, stop - start - 1))
        for index, backward in chain.fields(stop, -1, stop - start - 1):
            share = (index - start) % count / (stop - start)
            estimates = [
                warp(side, resize_field(each, space))[0]
                for side, each in zip(sides, (forward[index], backward), strict=True)
            ]
            for channel, label in enumerate(own):
                a, b = (estimate[channel] for estimate in estimates)
                depth_a, depth_b = (depth[channel] for depth in depths)
                # An outline that is absent on one side shrinks to nothing on the way there.
                blend = torch.lerp(
                    a if depth_a > 0 else b + depth_b.clamp(min=0),
                    b if depth_b > 0 else a + depth_a.clamp(min=0),
                    share,
                )
                for found, distance in zip(inside[index], (a, b, blend), strict=True):
                    found[label] = distance < 0

    result = labels.copy()
    for index, found_by_direction in inside.items():
        forward_labels, backward_labels, blended = (
            _paint(found, space) for found in found_by_direction
        )
        result[index] = np.where(labels[index] > 0, labels[index], blended)
        for name, label in STRUCTURES.items():
            first, second = forward_labels == label, backward_labels == label
            reliability.overlap[name] += (
                np.count_nonzero(first & second),
                np.count_nonzero(first) + np.count_nonzero(second),
            )
    return result
