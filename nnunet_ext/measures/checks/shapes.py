"""Each short-axis image by itself: holes, specks, a wall in pieces, a ventricle cut short."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from nnunet_ext.imaging.components import largest_component
from nnunet_ext.imaging.geometry import bounding_box
from nnunet_ext.imaging.labels import LV, MYO, RV
from nnunet_ext.measures.anatomy import OPEN_RING_SHARE, Kind
from nnunet_ext.measures.checks.reading import NAMES, Case, Reading
from nnunet_ext.measures.sections import grown, in_runs, per_image

OPEN_END_MM = 11.0
SPECK_SHARE = 0.1  # of the RV's widest section; a larger piece may be the outflow tract
JUDGED_PERCENT = 15.0  # of the widest section; a smaller one has no shape to speak of
BLOOD_SHARE = 0.8  # of the pool's brightness


def check_shapes(case: Case) -> Iterator[Reading]:
    if case.is_short_axis or case.anatomy.kind != Kind.VOLUME:
        yield from _pieces(case)
    if case.is_short_axis:
        yield from _rings(case)
        yield from _right_ventricle(case)


def _least_blood(case: Case, usual: Any) -> Any:
    """The darkest grey that counts as blood, whatever offset the grey values have."""
    black = float(case.planes.pixels[case.ed].min())
    return black + BLOOD_SHARE * (usual - black)


def _parts(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The connected parts of ``(image, y, x)`` masks: their numbers, sizes and images."""
    in_plane = np.zeros((3, 3, 3), bool)
    in_plane[1] = True
    parts, count = ndimage.label(masks, in_plane)
    # Parts are numbered in the order in which they are met.
    last = np.maximum.accumulate(parts.max(axis=(1, 2)))
    sizes = np.bincount(parts[masks], minlength=count + 1)[1:]
    return parts, sizes, np.searchsorted(last, np.arange(1, count + 1))


def _strays(masks: np.ndarray, *, below: float = np.inf) -> np.ndarray:
    """Per ``(frame, z)``, the pixels apart from the image's largest part."""
    total = np.zeros(masks.shape[:2])
    if (used := masks.any(axis=(2, 3))).any():
        images = masks[used]
        _, sizes, owners = _parts(images[:, *bounding_box(images.max(axis=0))])
        largest = np.zeros(len(images))
        np.maximum.at(largest, owners, sizes)
        counted = np.bincount(owners, sizes * (sizes < below), len(images))
        total[used] = counted - largest * (largest < below)
    return total


def _holes(masks: np.ndarray, empty: np.ndarray) -> np.ndarray:
    """Per ``(frame, z)``, the ``empty`` pixels that the masks enclose."""
    total = np.zeros(masks.shape[:2])
    if (used := masks.any(axis=(2, 3))).any():
        box = bounding_box(masks[used])
        outside = np.pad(~masks[used][box], ((0, 0), (1, 1), (1, 1)), constant_values=True)
        parts, _, _ = _parts(outside)
        enclosed = outside & (parts != parts[:, :1, :1])
        total[used] = per_image(enclosed[:, 1:-1, 1:-1] & empty[used][box])
    return total


def _adrift(masks: np.ndarray) -> np.ndarray:
    """Per ``(frame, z)``, the pixels apart from the frame's largest part in three dimensions."""
    return np.array(
        [per_image(each & ~largest_component(each) if each.any() else each) for each in masks]
    )


def _of_masks(function: Callable[..., np.ndarray], labels: np.ndarray, *values: int) -> np.ndarray:
    """``function`` of where ``labels`` hold any of ``values``, a few frames at a time."""
    return in_runs(lambda few: function(np.isin(few, values, kind="sort")))(labels)


def _gaps(case: Case) -> Iterator[tuple[int, np.ndarray]]:
    """Per ventricle, the pixels of its holes."""
    planes, darkest = case.planes, None
    if "myo" not in case.anatomy.segmentation.label_set:  # muscle within a pool has no label
        blood = planes.pixels[np.isin(planes.labels, (LV, RV))]
        darkest = _least_blood(case, np.median(blood)) if blood.size else None

    @in_runs
    def both(labels: np.ndarray, further: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        empty = (labels == 0) & ~further
        if darkest is not None:
            empty &= pixels > darkest
        left = (labels == LV) | (labels == MYO)
        return np.stack([_holes(left, empty), _holes(labels == RV, empty)], axis=-1)

    holes = both(planes.labels, case.anatomy.further_in_planes, planes.pixels)
    # A wall without its pool, as in labels of the myocardium alone, is a ring round nothing.
    yield LV, holes[..., 0] * case.sought[..., LV]
    yield RV, holes[..., 1]


def _pieces(case: Case) -> Iterator[Reading]:
    planes, label_set = case.planes, case.anatomy.segmentation.label_set
    labels, pixel_mm2 = planes.labels, planes.grid.spacing_mm[1:].prod()
    # A cut through a volume grazes the ends of a ventricle, which then falls apart by right.
    cut = case.anatomy.kind == Kind.VOLUME
    for value, pixels in _gaps(case):
        holes = pixels * (case.inside(value, 2) if cut else 1) * pixel_mm2
        yield Reading(
            "cut_hole_mm2" if cut else "hole_mm2", holes, f"The {NAMES[value]} has a hole"
        )
    single = {each.value for each in label_set if each.one_piece}
    for value in (LV, RV):
        if value in single:
            below = SPECK_SHARE * planes.counts[..., RV].max() if value == RV else np.inf
            apart = _adrift if cut else partial(_strays, below=below)
            specks = _of_masks(apart, labels, value) * pixel_mm2
            limit = "cut_speck_mm2" if cut else "speck_mm2"
            yield Reading(limit, specks, f"The {NAMES[value]} has stray pieces")
    if MYO in single and not cut:
        if case.anatomy.kind == Kind.LONG_AXIS:  # the plane may miss the apex
            pieces = _of_masks(_strays, labels, MYO, LV)
        else:
            pieces = _of_masks(_strays, labels, MYO)
            if pieces.any() and not case.predicted:  # a person may draw papillary muscles as wall
                pieces = _strays((wall := labels == MYO) & ~_within(labels == LV, wall))
        yield Reading("wall_piece_mm2", pieces * pixel_mm2, "The wall is in pieces")


def _within(pool: np.ndarray, wall: np.ndarray) -> np.ndarray:
    """The parts of the wall that touch nothing but the pool."""
    images = wall.reshape(-1, *wall.shape[2:])
    parts, sizes, _ = _parts(images)
    afloat = np.arange(len(sizes) + 1) > 0
    afloat[parts[grown(~(pool | wall)).reshape(images.shape) & images]] = False
    return afloat[parts].reshape(wall.shape)


def _rings(case: Case) -> Iterator[Reading]:
    planes = case.planes
    sizeable = case.percent(planes.counts[..., LV], LV) > JUDGED_PERCENT
    walled = case.sought[..., MYO] & sizeable
    # The outflow tract and the apex do open the ring, within a slice's thickness of either end.
    ends = max(1, round(OPEN_END_MM / planes.grid.spacing_mm[0]))
    middle = walled & case.inside(LV, ends)
    reason = "The wall does not close round the pool: {:.0f} % of the rim is bare"
    yield Reading("bare_rim_percent", 100 * planes.bare * middle, reason)
    if middle.any():
        broken = middle & (planes.bare > OPEN_RING_SHARE)
        frames, z = (np.unique(each).tolist() for each in np.nonzero(broken))
        reason = "The wall is open in {:.0f} % of the middle slices"
        yield Reading("open_rings_percent", 100 * broken.sum() / middle.sum(), reason, frames, z)
    if case.anatomy.kind != Kind.VOLUME:
        reason = "The LV has almost no wall, and may be the atrium or the aorta"
        yield Reading("bare_end_percent", 100 * planes.bare * (walled & ~middle), reason)
    if case.predicted:
        judged = middle if case.anatomy.kind == Kind.VOLUME else sizeable
        yield Reading("ragged_percent", 100 * planes.pool.raggedness * judged, "The LV is ragged")


def _right_ventricle(case: Case) -> Iterator[Reading]:
    """An RV that was cut short leaves blood beyond its outline."""
    planes = case.planes
    judged = case.inside(RV) & (case.percent(planes.counts[..., RV], RV) > 2 * JUDGED_PERCENT)
    if not judged.any():
        return
    box = bounding_box((planes.labels == RV).any(axis=(0, 1)), 4)
    labels, pixels, further = (
        each[:, :, *box][judged]
        for each in (planes.labels, planes.pixels, case.anatomy.further_in_planes)
    )
    right = labels == RV
    apart = np.zeros(judged.shape)
    apart[judged] = ~(grown(grown(right)) & (labels == MYO)).any(axis=(1, 2))
    beside = case.sought[..., MYO] & case.inside(LV)
    yield Reading("rv_apart", apart * beside, "The RV does not touch the septum")
    if case.anatomy.kind == Kind.VOLUME and case.anatomy.segmentation.grid.is_stack:
        return  # cuts across thick slices blur the RV's wall away
    # Follow bright pixels outwards: a wall, however thin, stops that within a pixel or two.
    blood = pixels.sum(axis=(1, 2), dtype=float, where=right) / per_image(right)
    bright = (pixels > _least_blood(case, blood)[:, None, None]) & (labels == 0) & ~further
    reached = right
    for _ in range(3):
        step = grown(reached) & bright & ~reached
        reached = reached | step
    leak = np.zeros(judged.shape)
    leak[judged] = 100 * per_image(step) / per_image(grown(right) & ~right).clip(1)
    reason = "Blood goes on beyond {:.0f} % of the RV's outline"
    yield Reading("rv_leak_percent", leak, reason)
    # Fat can look like blood in a slice or two, but hardly in most.
    usual = np.ma.median(np.ma.array(leak, mask=~judged), axis=1, keepdims=True).filled(0)
    reason = "In most slices blood goes on beyond the RV's outline, so part of it may be missing"
    yield Reading("rv_usual_leak_percent", usual * (leak >= usual / 2), reason)
