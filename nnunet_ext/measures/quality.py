"""A verdict on a segmentation, from the physiology and anatomy that it must obey."""

from collections.abc import Iterator, Sequence

import numpy as np

from nnunet_ext.imaging.labels import LV
from nnunet_ext.measures.anatomy import Kind
from nnunet_ext.measures.checks.completeness import check_completeness
from nnunet_ext.measures.checks.continuity import check_continuity
from nnunet_ext.measures.checks.coverage import check_coverage
from nnunet_ext.measures.checks.images import check_images
from nnunet_ext.measures.checks.limits import LIMITS
from nnunet_ext.measures.checks.model import check_model
from nnunet_ext.measures.checks.physiology import check_physiology
from nnunet_ext.measures.checks.reading import Case, Reading
from nnunet_ext.measures.checks.shapes import check_shapes
from nnunet_ext.measures.findings import FAIL, REVIEW, VERDICTS, Finding, listed

CHECKS = (
    check_images,
    check_completeness,
    check_shapes,
    check_continuity,
    check_coverage,
    check_physiology,
    check_model,
)


def readings(case: Case) -> Iterator[Reading]:
    for check in CHECKS:
        yield from check(case)


def assess(case: Case, known: Sequence[Finding] = ()) -> tuple[Finding, ...]:
    """What is wrong with a case, worst first, together with what is ``known`` already."""
    labels = case.anatomy.segmentation
    if "lv" in labels.label_set and not labels.counts[..., LV].any() and case.predicted:
        found = [Finding("heart", FAIL, "No left ventricle was found.")]
    elif not labels.shown.any():
        found = [Finding("heart", FAIL, "No structure was found.")]
    else:
        found = [finding for reading in readings(case) if (finding := _graded(reading, case))]
    return tuple(sorted([*known, *found], key=lambda finding: -VERDICTS.index(finding.level)))


def worst(reading: Reading) -> float:
    return float(np.fmax.reduce(np.ravel(np.nan if reading.value is None else reading.value)))


def _graded(reading: Reading, case: Case) -> Finding | None:
    limit, value = LIMITS[reading.limit], worst(reading)
    if not value > limit.review:
        return None
    frames, z = reading.frames, reading.z
    if np.ndim(reading.value):
        frames, z, *_ = *(each.tolist() for each in np.nonzero(reading.value > limit.review)), []
    anatomy = case.anatomy
    in_file = anatomy.in_file if reading.own_slices else anatomy.planes_in_file
    slices, frames = in_file(np.unique(z)) if len(z) else (), sorted({int(t) for t in frames})
    cuts = anatomy.cut_numbers(z) if anatomy.kind == Kind.VOLUME and not reading.own_slices else []
    places = [
        f"short-axis {listed('cut', cuts)}" if cuts else listed("slice", slices),
        listed("frame", frames) if len(frames) < len(anatomy.pixels) else "",
    ]
    where = f" ({'; '.join(filter(None, places))})" if any(places) else ""
    level = FAIL if value > limit.fail else REVIEW
    reason = f"{reading.reason.format(value)}{where}."
    return Finding(limit.check, level, reason, slices, tuple(frames), tuple(cuts))
