"""Labels for every frame of a scan, with whichever kind of model."""

from collections.abc import Callable, Iterator

import numpy as np

from nnunet_ext.imaging.geometry import bounding_box
from nnunet_ext.imaging.series import Scan, Segmentation
from nnunet_ext.inference.cine import segment_cine
from nnunet_ext.inference.model import Model
from nnunet_ext.inference.regions import Prediction
from nnunet_ext.inference.reoriented import segmenter_for
from nnunet_ext.inference.volumes import VolumeSegmenter
from nnunet_ext.jobs import ahead

Advance = Callable[[float], None]  # told each share of the scan as it is done


def segment_frames(
    model: Model,
    scan: Scan,
    respiratory_bin: int = 0,
    *,
    axes: np.ndarray | None = None,
    advance: Advance = lambda share: None,
) -> Iterator[Prediction]:
    """Each frame's labels on the scan's grid. ``axes`` are the heart's, where they are known."""
    if model.is_ofnet:
        series = scan.load(respiratory_bin).standard()
        back = scan.grid.standard_order().inverse()
        for each in segment_cine(model, series, advance):
            yield Prediction(back.apply(each.labels), each.doubt)
        return
    segmenter: Callable[[np.ndarray], Prediction] | None = None
    for volume in ahead(scan.images(respiratory_bin)):
        if segmenter is None and model.wants_reoriented:
            segmenter = segmenter_for(model, volume, scan.grid, axes)
        segmenter = segmenter or VolumeSegmenter(model, scan.grid)
        yield segmenter(volume)
        advance(1 / scan.frames)


def segment(
    model: Model,
    scan: Scan,
    respiratory_bin: int = 0,
    *,
    axes: np.ndarray | None = None,
    advance: Advance = lambda share: None,
) -> tuple[Segmentation, float]:
    """All frames' labels, and the mean share of their voxels of which the model was unsure."""
    labels, doubts = np.zeros((scan.frames, *scan.grid.shape), dtype=np.uint8), []
    for frame, each in enumerate(
        segment_frames(model, scan, respiratory_bin, axes=axes, advance=advance)
    ):
        if each.labels.any():  # pages that are never written take no memory
            box = bounding_box(each.labels)
            labels[frame][box] = each.labels[box]
            doubts.append(each.doubt)
    return Segmentation(labels, scan.grid, scan.acquisition.frame_time_ms), float(
        np.mean(doubts or 0)
    )
