"""From contours on a few key slices to the whole volume, after Ogier et al."""

from dataclasses import replace

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.geometry import AxisOrder, bounding_box
from nnunet_ext.imaging.labels import IGNORE, STRUCTURES
from nnunet_ext.imaging.series import Segmentation, Series
from nnunet_ext.measures.volumes import measure_function
from nnunet_ext.motion import registration
from nnunet_ext.propagation.chain import Chain, Reliability, carry, links_needed
from nnunet_ext.propagation.result import CROP_MARGIN_MM, Propagation


def _shown(volume: np.ndarray) -> np.ndarray:
    return np.stack([(volume == label).any(axis=(1, 2)) for label in STRUCTURES.values()], axis=1)


def _skipped(volume: np.ndarray) -> int:
    """How many times a structure is missing from a slice between two that hold it."""
    return sum(
        int(np.ptp(found) + 1 - len(found))
        for flags in _shown(volume).T
        if len(found := np.flatnonzero(flags))
    )


def drawing_order(segmentation: Segmentation, frame: int) -> AxisOrder | None:
    """The axis order whose slices were drawn on, or None if no slice of this frame was skipped."""
    orders = [segmentation.grid.standard_order()]
    if not segmentation.grid.is_stack:
        orders += [AxisOrder((1, 0, 2)), AxisOrder((2, 0, 1))]
    skipped = [_skipped(order.apply(segmentation.labels[frame])) for order in orders]
    return orders[int(np.argmax(skipped))] if any(skipped) else None


def _known(volume: np.ndarray) -> np.ndarray:
    """A structure is known where it is drawn, and absent from key slices beyond its own."""
    shown = _shown(volume)
    before, after = (np.cumsum(shown[::step], axis=0)[::step] == 0 for step in (1, -1))
    return shown | ((before | after) & shown.any(axis=1, keepdims=True) & shown.any(axis=0))


def propagate_slices(series: Series, drawn: Segmentation, *, engine: str = "ants") -> Propagation:
    """Fill the slices between the drawn ones, in every frame that has any."""
    registration.check_engine(engine)
    drawn = drawn.matched_to(series)
    labels = np.where(drawn.labels == IGNORE, np.uint8(0), drawn.labels)
    drawn = Segmentation(labels.copy(), drawn.grid, drawn.frame_time_ms)
    if not drawn.labelled_frames:
        raise InputError("the labels are empty; draw at least two slices.")
    reliability, filled, task = Reliability(), {}, registration.ACROSS_SLICES
    for frame in drawn.labelled_frames:
        order = drawing_order(drawn, frame) or drawn.grid.standard_order()
        spacing_mm = drawn.grid.reordered(order).spacing_mm[1:]
        box = bounding_box(order.apply(labels[frame]), [0, *CROP_MARGIN_MM / spacing_mm])
        volume = order.apply(labels[frame])[box]
        known = _known(volume)
        if not (links := links_needed(known, cyclic=False)):
            continue
        images, small_mm = registration.shrunk(
            order.apply(series.pixels[frame])[box], spacing_mm.tolist(), task
        )
        fields = registration.register_pairs(
            images[links], images[1:][links], small_mm, task, engine
        )
        reliability.count_folds(*fields)
        chain = Chain.of(links, fields, len(volume))
        volume[:] = carry(volume, known, chain, spacing_mm.tolist(), reliability, cyclic=False)
        axis = order.axes[0]
        changed = np.moveaxis(labels[frame] != drawn.labels[frame], axis, 0).any(axis=(1, 2))
        filled[str(frame)] = {"axis": "zyx"[axis], "slices": np.flatnonzero(changed).tolist()}
    result = replace(drawn, labels=labels)
    drift = measure_function(result).values["myocardial_mismatch_percent"]
    return Propagation(
        result,
        reliability.summary() | {"myocardial_drift_percent": drift},
        {"slices_by_frame": filled},
    )
