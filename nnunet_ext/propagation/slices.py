"""From contours on a few key slices to the whole volume, after Ogier et al."""

from dataclasses import replace

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.geometry import bounding_box
from nnunet_ext.imaging.key_slices import drawing_order, structures_shown
from nnunet_ext.imaging.labels import IGNORE, is_heart
from nnunet_ext.imaging.series import Segmentation, Series
from nnunet_ext.measures.volumes import measure_function
from nnunet_ext.motion.registration import Registrar
from nnunet_ext.motion.tasks import across_slices
from nnunet_ext.propagation.links import Run, links_needed
from nnunet_ext.propagation.result import CROP_MARGIN_MM, Propagation


def _known(volume: np.ndarray) -> np.ndarray:
    """A structure is known where it is drawn, and absent from key slices beyond its own."""
    shown = structures_shown(volume)
    before, after = (np.cumsum(shown[::step], axis=0)[::step] == 0 for step in (1, -1))
    return shown | ((before | after) & shown.any(axis=1, keepdims=True) & shown.any(axis=0))


def propagate_slices(
    series: Series, drawn: Segmentation, *, engine: str = "ants", device: str = "auto"
) -> Propagation:
    """Fill the slices between the drawn ones, in every frame that has any."""
    with Registrar(engine, device) as registrar:
        return _propagate(series, drawn, registrar)


def _propagate(series: Series, drawn: Segmentation, registrar: Registrar) -> Propagation:
    drawn = drawn.matched_to(series)
    labels = drawn.labels.copy()
    if not drawn.drawn_frames:
        raise InputError("the labels are empty; draw at least two slices.")
    runs = []
    for frame in drawn.drawn_frames:
        order, _ = drawing_order(drawn, frame)
        distance_mm, *spacing_mm = drawn.grid.reordered(order).spacing_mm.tolist()
        whole = order.apply(labels[frame])
        box = bounding_box(is_heart(whole), [0, *np.divide(CROP_MARGIN_MM, spacing_mm)])
        # Slices between the keys get labels now; beyond them, what nobody drew stays ignored.
        between = whole[box[0]]
        between[(between == IGNORE).all(axis=(1, 2))] = 0
        volume = whole[box]
        known = _known(volume)
        if links := links_needed(known, cyclic=False):
            images, task = order.apply(series.pixels[frame])[box], across_slices(distance_mm)
            fields = registrar.start(images, spacing_mm, links, task)
            runs.append(
                (frame, order.axes[0], Run(volume, known, spacing_mm, False, links, fields))
            )

    from nnunet_ext.propagation.chain import Reliability, carry  # slow, so while ANTs works

    reliability, filled = Reliability(), {}
    while runs:  # letting go of each frame's fields
        frame, axis, run = runs.pop(0)
        run.labels[:] = carry(run, reliability)
        changed = np.moveaxis(labels[frame] != drawn.labels[frame], axis, 0).any(axis=(1, 2))
        filled[str(frame)] = {"axis": "zyx"[axis], "slices": np.flatnonzero(changed).tolist()}
    result = replace(drawn, labels=labels, declared=None)
    drift = measure_function(result).values["myocardial_mismatch_percent"]
    return Propagation(
        result,
        reliability.summary() | {"myocardial_drift_percent": drift},
        {"slices_by_frame": filled},
    )
