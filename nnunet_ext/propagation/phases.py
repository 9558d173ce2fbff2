"""From labelled phases to the whole cardiac cycle, after Ogier et al."""

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.geometry import bounding_box
from nnunet_ext.imaging.key_slices import require_filled
from nnunet_ext.imaging.labels import IGNORE, MYO
from nnunet_ext.imaging.series import MIN_CINE_FRAMES, Segmentation, Series
from nnunet_ext.motion.registration import Registrar
from nnunet_ext.motion.tasks import across_phases
from nnunet_ext.propagation.links import Run, links_needed
from nnunet_ext.propagation.result import CROP_MARGIN_MM, Propagation


def propagate_phases(
    series: Series, drawn: Segmentation, *, engine: str = "ants", device: str = "auto"
) -> Propagation:
    """Label the frames that have no labels: in 3D, or slice by slice in a thick-slice stack."""
    with Registrar(engine, device) as registrar:
        return _propagate(series, drawn, registrar)


def _propagate(series: Series, drawn: Segmentation, registrar: Registrar) -> Propagation:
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
    spacing_mm, known = series.grid.spacing_mm, drawn.drawn
    box = bounding_box(np.any(labels[keys], axis=0), CROP_MARGIN_MM / spacing_mm)

    parts: list[tuple[tuple[slice | int, ...], np.ndarray]] = [(box, np.any(known, axis=1))]
    if series.grid.is_stack:
        parts = [
            ((z, *box[1:]), known[:, z])
            for z in np.flatnonzero(labels[keys].any(axis=(0, 2, 3))).tolist()
        ]
    runs = []
    for place, flags in parts if others else []:
        images = series.pixels[:, *place]
        part_mm, links = spacing_mm[4 - images.ndim :].tolist(), links_needed(flags, cyclic=True)
        task = across_phases(len(part_mm))
        fields = registrar.start(images, part_mm, links, task)
        runs.append(Run(labels[:, *place], flags, part_mm, True, links, fields))

    from nnunet_ext.propagation.chain import Reliability, carry  # slow, so while ANTs works

    reliability = Reliability()
    for run in runs:
        run.labels[others] = carry(run, reliability)[others]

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
