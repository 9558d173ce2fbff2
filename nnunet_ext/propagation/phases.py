"""From labelled phases to the whole cardiac cycle, after Ogier et al."""

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.geometry import bounding_box
from nnunet_ext.imaging.key_slices import require_filled
from nnunet_ext.imaging.labels import IGNORE, MYO
from nnunet_ext.imaging.series import MIN_CINE_FRAMES, Segmentation, Series
from nnunet_ext.motion import registration
from nnunet_ext.propagation.chain import Chain, Reliability, carry, links_needed
from nnunet_ext.propagation.result import CROP_MARGIN_MM, Propagation


def propagate_phases(series: Series, drawn: Segmentation, *, engine: str = "ants") -> Propagation:
    """Label the frames that have no labels: in 3D, or slice by slice in a thick-slice stack."""
    registration.check_engine(engine)
    if series.stills:
        raise InputError(
            f"these are stills; propagation needs a cycle of {MIN_CINE_FRAMES} frames or more."
        )
    grid, series = series.grid, series.standard()
    drawn = drawn.matched_to(series)
    keys = drawn.labelled_frames
    if not keys:
        raise InputError("no frame has labels.")
    if not series.grid.is_stack:
        require_filled(drawn)
    others = [frame for frame in range(len(series)) if frame not in keys]
    labels = np.where(drawn.labels == IGNORE, np.uint8(0), drawn.labels)
    spacing_mm, known, reliability = series.grid.spacing_mm, drawn.drawn, Reliability()
    box = bounding_box(np.any(labels[keys], axis=0), CROP_MARGIN_MM / spacing_mm)

    parts: list[tuple[tuple[slice | int, ...], np.ndarray]] = [(box, np.any(known, axis=1))]
    if series.grid.is_stack:
        parts = [
            ((z, *box[1:]), known[:, z])
            for z in np.flatnonzero(labels[keys].any(axis=(0, 2, 3))).tolist()
        ]
    for place, flags in parts if others else []:
        part = labels[:, *place]
        part_mm = spacing_mm[4 - part.ndim :].tolist()
        links = links_needed(flags, cyclic=True)
        fields = registration.register_cycle(series.pixels[:, *place], part_mm, links, engine)
        reliability.count_folds(*fields)
        chain = Chain.of(links, fields, len(part))
        part[others] = carry(part, flags, chain, part_mm, reliability, cyclic=True)[others]

    declared = known.copy()
    declared[others] = known.any(axis=0)
    labels[:, ~np.any(known, axis=(0, 2))] = IGNORE
    labels[keys] = drawn.labels[keys]
    propagated = tuple(sorted({*others, *drawn.propagated_frames}))
    result = Segmentation(labels, series.grid, drawn.frame_time_ms, declared, propagated)
    return Propagation(
        result.on(grid),
        reliability.summary() | {"myocardial_drift_percent": _drift_percent(result, keys, others)},
        {"frames": others},
    )


def _drift_percent(result: Segmentation, keys: list[int], others: list[int]) -> float | None:
    """The furthest that a propagated frame's myocardial volume is from the drawn frames' mean."""
    sizes = result.counts[..., MYO].sum(axis=1)
    drawn = sizes[keys][sizes[keys] > 0]
    if not (drawn.size and others):
        return None
    return round(float(100 * np.abs(sizes[others] / drawn.mean() - 1).max()), 2)
