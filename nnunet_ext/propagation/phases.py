"""From labelled phases to the whole cardiac cycle, after Ogier et al."""

from dataclasses import replace

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.geometry import Grid
from nnunet_ext.imaging.key_slices import require_filled
from nnunet_ext.imaging.labels import MYO
from nnunet_ext.imaging.segmentation import Maker, Segmentation, sealed
from nnunet_ext.imaging.series import MIN_CINE_FRAMES, Series
from nnunet_ext.motion.registration import Registrar
from nnunet_ext.motion.tasks import across_phases
from nnunet_ext.propagation.links import Run, crop_round, links_needed
from nnunet_ext.propagation.result import Propagation


def propagate_phases(
    series: Series, drawn: Segmentation, *, engine: str = "auto", device: str = "auto"
) -> Propagation:
    """Label the frames that have no labels: in 3D, or slice by slice in a cine."""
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
    labels = np.where(drawn.labels == drawn.ignore, np.uint8(0), drawn.labels)
    known = drawn.drawn

    runs = []
    for place, flags in _parts(np.any(labels[keys], axis=0), known, series.grid) if others else []:
        part_mm = series.grid.spacing_mm[[isinstance(each, slice) for each in place]].tolist()
        links, task = links_needed(flags, cyclic=True), across_phases(len(part_mm))
        fields = registrar.start(series.pixels[:, *place], part_mm, links, task)
        runs.append(Run(labels[:, *place], flags, part_mm, True, links, fields))

    from nnunet_ext.propagation.chain import Reliability, carry  # slow, so while ANTs works

    reliability = Reliability(drawn.label_set)
    for run in runs:
        run.labels[others] = carry(run, reliability)[others]

    declared = known.copy()
    declared[others] = known.any(axis=0)
    labels[:, ~np.any(known, axis=(0, 2))] = drawn.ignore
    labels[keys] = drawn.labels[keys]
    propagated = tuple(sorted({*others, *drawn.propagated_frames}))
    makers = drawn.makers.copy()
    makers[others] = np.where(known.any(axis=(0, 2)), Maker.REGISTRATION, Maker.NOBODY)
    result = replace(
        drawn,
        labels=sealed(labels),
        declared=declared,
        propagated_frames=propagated,
        made_by=makers,
    )
    return Propagation(
        result.on(grid),
        reliability.summary() | {"myocardial_drift_percent": _drift_percent(result, keys, others)},
        {"frames": others},
    )


def _parts(
    heart: np.ndarray, known: np.ndarray, grid: Grid
) -> list[tuple[tuple[slice | int, ...], np.ndarray]]:
    """The volume or the planes to register, each with what is known of it per frame."""
    if grid.is_stack:
        box = crop_round(np.any(heart, axis=0), grid.spacing_mm[1:])
        return [((z, *box), known[:, z]) for z in np.flatnonzero(heart.any(axis=(1, 2))).tolist()]
    return [(crop_round(heart, grid.spacing_mm), np.any(known, axis=1))]


def _drift_percent(result: Segmentation, keys: list[int], others: list[int]) -> float | None:
    """The furthest that a propagated frame's myocardial volume is from the drawn frames' mean."""
    sizes = result.counts[..., MYO].sum(axis=1)
    drawn = sizes[keys][sizes[keys] > 0]
    if not (drawn.size and others) or 1 in result.grid.shape:  # an area is not conserved
        return None
    return round(float(100 * np.abs(sizes[others] / drawn.mean() - 1).max()), 2)
