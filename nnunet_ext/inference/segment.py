"""Labels for every frame of a scan, with whichever kind of model."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from nnunet_ext.imaging.breathing import one_bin
from nnunet_ext.imaging.geometry import Grid, bounding_box
from nnunet_ext.imaging.io.scans import ScanLike, open_scan
from nnunet_ext.imaging.labels import LV
from nnunet_ext.imaging.segmentation import Maker, Segmentation, sealed
from nnunet_ext.imaging.series import Scan
from nnunet_ext.inference.axes import heart_to_reslice, may_lie_askew, needs_search
from nnunet_ext.inference.cine import segment_cine
from nnunet_ext.inference.model import Model
from nnunet_ext.inference.regions import Prediction
from nnunet_ext.inference.reoriented import segmenter_for
from nnunet_ext.inference.stacks import segment_stack
from nnunet_ext.inference.volumes import VolumeSegmenter
from nnunet_ext.inference.whole_heart import segment_whole_heart
from nnunet_ext.jobs import ahead
from nnunet_ext.measures.anatomy import OPEN_RING_SHARE, Planes
from nnunet_ext.measures.doubt import Doubt

Advance = Callable[[float], None]  # told each share of the scan as it is done
STRANGE_SHARE = 0.09  # of close calls, above which the slices may not be short-axis ones
MOST_OPEN = 0.2  # of the LV's rings
MOST_ELONGATION, TILTED_ELONGATION = 1.33, 1.2  # of those rings, and of a tilted stack's


def segment(
    model: Model,
    scan: ScanLike,
    *,
    axes: np.ndarray | None = None,
    advance: Advance = lambda share: None,
) -> tuple[Segmentation, Doubt]:
    """All frames' labels on the scan's grid, and what the model doubted.

    ``axes`` are the heart's, where they are known. Of a 5D scan it takes end-expiration.
    """
    scan = open_scan(scan)
    labels, doubts = np.zeros((scan.frames, *scan.grid.shape), dtype=np.uint8), []
    for frame, each in enumerate(_frames(model, one_bin(scan), axes, advance)):
        if each.labels.any():  # pages that are never written take no memory
            box = bounding_box(each.labels)
            labels[frame][box] = each.labels[box]
        doubts.append(each.doubt)
    segmentation = Segmentation(
        sealed(labels),
        scan.grid,
        scan.acquisition.frame_time_ms,
        label_set=model.label_set,
        made_by=Maker.MODEL,
    )
    return segmentation, Doubt.joined(doubts)


def _frames(
    model: Model, scan: Scan, axes: np.ndarray | None, advance: Advance
) -> Iterator[Prediction]:
    if not (model.is_ofnet or model.sees_context):
        return _by_volumes(model, scan, axes, advance)

    def resliced() -> Iterator[Prediction] | None:
        heart = heart_to_reslice(model, next(scan.images()), scan.grid, axes)
        return segment_whole_heart(model, scan, heart, advance) if heart else None

    if model.finds_axes and needs_search(scan.grid, axes):
        return resliced() or _by_slices(model, scan, advance)
    frames = _by_slices(model, scan, advance)
    first = next(frames)
    # An axial stack has the header of a short-axis one whose orientation was lost.
    may_retry = model.finds_axes and axes is None and may_lie_askew(scan.grid)
    return (may_retry and _is_strange(first, scan.grid) and resliced()) or chain([first], frames)


def _is_strange(frame: Prediction, grid: Grid) -> bool:
    """Whether the model struggled, or drew an LV that is no stack of rings."""
    if frame.doubt.unsure_share > STRANGE_SHARE or not (frame.labels == LV).any():
        return True
    order = grid.standard_order()
    labels = order.apply(frame.labels[bounding_box(frame.labels, 1)])[None]
    planes = Planes(labels, labels, grid.reordered(order))
    open_share = np.mean(planes.bare[planes.counts[..., LV] > 0] > OPEN_RING_SHARE)
    # A tilt alone says little: breath-holds tilt a stack too, but leave its rings round and closed.
    longest = TILTED_ELONGATION if planes.is_off_axis(0) else MOST_ELONGATION
    return bool(open_share > MOST_OPEN or planes.obliquity(0)[1] > longest)


def _by_slices(model: Model, scan: Scan, advance: Advance) -> Iterator[Prediction]:
    back = scan.grid.standard_order().inverse()
    by_slices = segment_cine if model.is_ofnet else segment_stack
    for each in by_slices(model, scan.load().standard(), advance):
        yield Prediction(back.apply(each.labels), each.doubt)


def _by_volumes(
    model: Model, scan: Scan, axes: np.ndarray | None, advance: Advance
) -> Iterator[Prediction]:
    segmenter: Callable[[np.ndarray], Prediction] | None = None
    for volume in ahead(scan.images()):
        if segmenter is None and model.wants_reoriented:
            segmenter = segmenter_for(model, volume, scan.grid, axes)
        segmenter = segmenter or VolumeSegmenter(model, scan.grid)
        yield segmenter(volume)
        advance(1 / scan.frames)
