"""Whether the scan and its labels cover the ventricles from the apex to the base."""

from collections.abc import Iterator

import numpy as np

from nnunet_ext.imaging.labels import BACKGROUND, LV, MYO, RV
from nnunet_ext.imaging.series import MIN_STACK_SLICES
from nnunet_ext.measures.anatomy import Kind
from nnunet_ext.measures.checks.reading import POOLS, Case, Reading

FILLED_SHARE = 0.25  # of the widest section, for a slice to count towards a ventricle's length
BLANK_SHARE = 0.12  # of the blood's brightness


def check_coverage(case: Case) -> Iterator[Reading]:
    yield from _edges(case)
    if not (case.is_solid and case.planes.counts[case.ed, :, LV].any()):
        return
    covered = np.flatnonzero(case.planes.counts[case.ed, :, LV]).tolist()
    if case.anatomy.kind == Kind.STACK:
        if len(covered) < MIN_STACK_SLICES:
            reason = f"The LV is in only {len(covered)} slice(s). Volumes need a whole stack"
            yield Reading("few_slices", 1, reason, [case.ed], covered)
            return
        yield from _stack(case, covered)
    else:
        yield from _volume(case)
    yield from _ends(case)


def _edges(case: Case) -> Iterator[Reading]:
    labels = case.anatomy.from_apex(case.anatomy.segmentation.labels)

    def ventricle(part: np.ndarray) -> np.ndarray:
        return ((part > BACKGROUND) & (part <= RV)).max(axis=(-2, -1))

    touches = ventricle(labels[:, :, [0, -1]]) | ventricle(labels[..., [0, -1]])
    if case.anatomy.kind == Kind.VOLUME:
        touches[:, [0, -1]] |= ventricle(labels[:, [0, -1]])
    yield Reading("edge", touches, "The heart touches the edge of the image", own_slices=True)


def _stack(case: Case, covered: list[int]) -> Iterator[Reading]:
    planes, ed, es = case.planes, case.ed, case.function.es_frame
    areas, slice_mm = planes.counts[..., LV], float(planes.grid.spacing_mm[0])
    reason = f"Slices are {slice_mm * case.anatomy.scale:.3g} mm apart, so volumes are coarse"
    yield Reading("slice_distance_mm", slice_mm, reason)
    tilt, elongation = planes.obliquity(ed)
    reason = "The LV is {:.1f} times as long as it is wide, as in a long-axis view"
    yield Reading("elongation", elongation, reason)
    yield Reading("tilt_degrees", tilt, "The slices are tilted by {:.0f} degrees against the LV")
    width_mm = 2 * np.sqrt(planes.pool.area_mm2[ed].max() / np.pi)
    reason = "The LV is shorter than it is wide, so slices are missing"
    yield Reading("width_to_length", width_mm / (len(covered) * slice_mm), reason, [ed])
    reason = "The stack ends short of the apex: its last slice has {:.0f} % of the LV's widest area"
    yield Reading("apex_area_percent", 100 * areas[ed, 0] / areas[ed].max(), reason, z=[0])
    if es is None:
        return
    # Both valves move towards the apex in systole, out of a slice that lies at the base.
    top = len(areas[0]) - 1
    sections = planes.counts[es, :, MYO] if planes.counts[es, :, MYO].any() else areas[es]
    both = planes.counts[es, top, RV] > FILLED_SHARE * planes.counts[es, :, RV].max()
    yield Reading(
        "base_with_rv_percent" if both else "base_without_rv_percent",
        100 * sections[top] / sections.max() * bool(areas[es, top]),
        "The most basal slice holds a full LV even at ES, so the scan may lack the base",
        [ed, es],
        [top],
    )


def _volume(case: Case) -> Iterator[Reading]:
    planes, grid = case.planes, case.anatomy.segmentation.grid
    if grid.is_stack:
        slice_mm = float(grid.spacing_mm[0])
        reason = f"Slices {slice_mm:.3g} mm apart were resliced, so volumes are coarse"
        yield Reading("resliced_distance_mm", slice_mm / min(case.anatomy.scale, 1), reason)
    frame = case.ed if case.function.es_frame is None else case.function.es_frame
    if not planes.counts[frame, :, LV].any():
        return
    top = _base(planes.counts[frame, :, LV])
    pool, pixels = planes.labels[frame] == LV, planes.pixels[frame].astype(float)
    # Past the valve lies the atrium, which is as bright as the ventricle.
    dark = pixels < pixels.min() + BLANK_SHARE * (np.median(pixels[pool]) - pixels.min())
    if top + 1 < len(dark):
        reason = "The scan is blank just past the LV's labels, so it may lack the base"
        yield Reading(
            "blank_base_percent", 100 * dark[top + 1][pool[top]].mean(), reason, [frame], [top]
        )


def _base(areas: np.ndarray) -> int:
    return int(np.flatnonzero(areas > FILLED_SHARE * areas.max())[-1])


def _blunt_end(case: Case, title: str, value: int) -> Reading:
    """A ventricle tapers to its tip, unless the scan ends first."""
    areas = case.planes.counts[..., value]
    tips = (areas > 0).argmax(axis=1)
    share = 100 * areas[range(len(areas)), tips] / max(areas.max(), 1)
    # The tip of a small pool at ES is no sign of anything.
    own = 100 * areas[range(len(areas)), tips] / areas.max(axis=1).clip(1)
    share = np.where(share > 30, own, share) * (tips > 0) * case.sought[..., value].all(axis=1)
    at_tip = np.isin(np.arange(areas.shape[1]) - tips[:, None], (-1, 0))
    reason = f"The {title} ends short of the apex, with {{:.0f}} % of its widest area"
    return Reading("blunt_end_percent", share[:, None] * at_tip, reason)


def _ends(case: Case) -> Iterator[Reading]:
    counts, slice_mm = case.planes.counts, case.planes.grid.spacing_mm[0]
    whole = case.sought.min(axis=1) & (counts.sum(axis=1) > 0)
    left = counts[..., LV] + counts[..., MYO]
    for title, value in POOLS.items():
        ed, es = case.function.frames_of(title.lower())
        ed = case.ed if ed is None else ed
        if not whole[ed, value]:
            continue
        areas = counts[ed, :, value]
        yield _blunt_end(case, title, value)
        if es is not None and whole[es, value]:
            bases = _base(areas), _base(counts[es, :, value])
            moved, between = bases[0] - bases[1], range(min(bases) + 1, max(bases) + 1)
            reason = f"The {title} has a basal slice at ES that it lacks at ED"
            yield Reading("base_rise_slices", -moved, reason, [ed, es], between)
            reason = f"The {title} loses {moved} basal slices from ED to ES"
            # Of the slices that it loses, one may be all but empty.
            descent_mm = (moved - 1) * slice_mm
            yield Reading(f"{title.lower()}_descent_mm", descent_mm, reason, [es], between)
    for frame in {case.ed, case.function.es_frame or case.ed}:
        if whole[frame, [LV, RV]].all():
            top, rv_top = (np.flatnonzero(each[frame])[-1] for each in (left, counts[..., RV]))
            between = range(min(top, rv_top) + 1, max(top, rv_top) + 1)
            if case.anatomy.kind == Kind.STACK:  # a volume shows the outflow tract in full
                reason = "The RV goes on past the LV's base, perhaps into the atrium or artery"
                yield Reading(
                    "rv_past_base_mm", (rv_top - top) * slice_mm, reason, [frame], between
                )
            if frame == case.ed and (short := _base(left[frame]) - rv_top) > 1:
                reason = "The RV stops well short of the LV's base"
                yield Reading("rv_below_base_mm", short * slice_mm, reason, [frame], between)
