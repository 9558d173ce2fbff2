"""From contours on a few key slices to the whole volume, after Ogier et al."""

from dataclasses import replace

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.key_slices import drawing_order, structures_shown
from nnunet_ext.imaging.labels import LabelSet
from nnunet_ext.imaging.segmentation import Maker, Segmentation, sealed
from nnunet_ext.imaging.series import Series
from nnunet_ext.measures.volumes import measure_function
from nnunet_ext.motion.registration import Registrar
from nnunet_ext.motion.tasks import across_slices, relative_size
from nnunet_ext.propagation.links import Run, crop_round, links_needed
from nnunet_ext.propagation.result import Propagation


def _known(volume: np.ndarray, label_set: LabelSet) -> np.ndarray:
    """A structure is known where it is drawn, and absent from key slices beyond its own."""
    shown = structures_shown(volume, label_set)
    before, after = (np.cumsum(shown[::step], axis=0)[::step] == 0 for step in (1, -1))
    known = shown | ((before | after) & shown.any(axis=1, keepdims=True) & shown.any(axis=0))
    for structure in label_set:
        if not structure.one_piece:
            own = shown[:, structure.value - 1]
            for other in shown.T:
                known[_between_pieces(own, other), structure.value - 1] = True
    return known


def _between_pieces(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Another structure's inner key slices, if this one was drawn along with it.

    It was not if it has key slices of its own among them, or is on every second or third only.
    """
    keys = np.flatnonzero(other)
    steps = np.diff(np.flatnonzero(own[keys]))
    if not steps.size or (own & ~other)[keys[0] : keys[-1]].any():
        return keys[:0]
    return keys[:0] if steps.size > 1 and steps.min() > 1 else keys[1:-1]


def propagate_slices(
    series: Series, drawn: Segmentation, *, engine: str = "auto", device: str = "auto"
) -> Propagation:
    """Fill the slices between the drawn ones, in every frame that has any."""
    with Registrar(engine, device) as registrar:
        return _propagate(series, drawn, registrar)


def _propagate(series: Series, drawn: Segmentation, registrar: Registrar) -> Propagation:
    if 1 in series.grid.shape:
        raise InputError("this scan has one slice. To label its frames, use 'propagate phases'.")
    drawn = drawn.matched_to(series)
    labels, label_set = drawn.labels.copy(), drawn.label_set
    if not drawn.drawn_frames:
        raise InputError("the labels are empty; draw at least two slices.")
    runs = []
    for frame in drawn.drawn_frames:
        order, _ = drawing_order(drawn, frame)
        distance_mm, *spacing_mm = drawn.grid.reordered(order).spacing_mm.tolist()
        whole = order.apply(labels[frame])
        heart = label_set.is_structure(whole)
        first, last = np.flatnonzero(heart.any(axis=(1, 2)))[[0, -1]]
        box = slice(first, last + 1), *crop_round(np.any(heart, axis=0), np.array(spacing_mm))
        # Slices between the keys get labels now; beyond them, what nobody drew stays ignored.
        between = whole[box[0]]
        between[(between == label_set.ignore).all(axis=(1, 2))] = 0
        volume = whole[box]
        known = _known(volume, label_set)
        if links := links_needed(known, cyclic=False):
            images = order.apply(series.pixels[frame])[box]
            task = across_slices(distance_mm, relative_size(images.shape[1:], spacing_mm))
            fields = registrar.start(images, spacing_mm, links, task)
            run = Run(volume, known, spacing_mm, False, links, fields, guides=images)
            runs.append((frame, order.axes[0], run))

    from nnunet_ext.propagation.chain import Reliability, carry  # slow, so while ANTs works

    reliability, filled = Reliability(label_set), {}
    while runs:  # letting go of each frame's fields
        frame, axis, run = runs.pop(0)
        run.labels[:] = carry(run, reliability)
        changed = np.moveaxis(labels[frame] != drawn.labels[frame], axis, 0).any(axis=(1, 2))
        filled[str(frame)] = {"axis": "zyx"[axis], "slices": np.flatnonzero(changed).tolist()}
    result = replace(drawn, labels=sealed(labels), declared=None)
    makers = np.where(drawn.changed_slices(result), np.uint8(Maker.REGISTRATION), drawn.makers)
    result = replace(result, made_by=makers)
    drift = measure_function(result).values["myocardial_mismatch_percent"]
    return Propagation(
        result,
        reliability.summary() | {"myocardial_drift_percent": drift},
        {"slices_by_frame": filled},
    )
