"""Each slice's labels against its neighbours, along the stack and round the cycle."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from nnunet_ext.imaging.labels import LV
from nnunet_ext.measures.anatomy import Kind
from nnunet_ext.measures.checks.reading import NAMES, POOLS, Case, Reading
from nnunet_ext.measures.sections import per_image

USUAL_FRAMES = 10
ALIGNED_PERCENT = 40.0  # of the widest section: a smaller one may miss the next slice's by right
BEATING_PERCENT = 12.0  # of the widest section: a slice that changes less shows no phase


def check_continuity(case: Case) -> Iterator[Reading]:
    if case.is_solid:
        yield from _along_the_stack(case)
    if case.is_cycle:
        for value in NAMES:
            if case.sought[..., value].all():
                yield _flicker(case, value)
        if case.anatomy.kind == Kind.STACK and case.sought[..., LV].all():
            yield _out_of_step(case)


def _along_the_stack(case: Case) -> Iterator[Reading]:
    for value, title in NAMES.items():
        areas = np.where(case.sought[..., value], case.planes.counts[..., value], np.nan)
        below, above = np.roll(areas, 1, axis=1), np.roll(areas, -1, axis=1)
        inside = case.inside(value, 1 + (case.anatomy.kind == Kind.VOLUME))
        inside &= areas > 0  # a skipped slice is a finding of its own
        dip = case.percent(np.minimum(below, above) - areas, value) * inside
        yield Reading("dip_percent", dip, f"The {title} is much smaller than in the next slices")
        if value == LV:
            bulge = case.percent(areas - np.maximum(below, above), value) * inside
            yield Reading("bulge_percent", bulge, "The LV is much larger than in the next slices")
    for title, value in POOLS.items():
        areas = case.planes.counts[..., value]
        masks = (each == value for each in case.planes.labels)
        shared = np.pad([per_image(each[1:] & each[:-1]) for each in masks], ((0, 0), (1, 1)))
        beside = np.pad(areas, ((0, 0), (1, 1)))
        possible = np.maximum(beside[:, :-2], beside[:, 2:]).clip(max=areas)
        judged = case.percent(possible, value) > ALIGNED_PERCENT
        astray = 100 * (1 - np.maximum(shared[:, :-1], shared[:, 1:]) / possible.clip(1)) * judged
        yield Reading("astray_percent", astray, f"The {title} is out of line with the next slices")


def _flicker(case: Case, value: int) -> Reading:
    """Labels that come and go: in a single frame, or more than once in a beat."""
    masks, areas = case.planes.labels == value, case.planes.counts[..., value]
    lost, gained = np.zeros((2, *areas.shape))
    for frame, own in enumerate(masks):
        before, after = masks[frame - 1], masks[(frame + 1) % len(masks)]
        lost[frame] = per_image(before & after & ~own)
        gained[frame] = per_image(own & ~before & ~after)
    # The valves do leave the last slice for a moment at ES, and reach one more at ED.
    totals = case.planes.counts[..., value if value in POOLS.values() else LV].sum(axis=1)
    fullness = ((totals - totals.min()) / max(np.ptp(totals), 1))[:, None]
    outermost = ~case.inside(value, 1 + (case.anatomy.kind == Kind.VOLUME))
    near_es, near_ed = (
        outermost & case.is_solid & (np.roll(each, 1, axis=0) | np.roll(each, -1, axis=0))
        for each in (fullness < 0.5, fullness > 0.5)
    )
    single = np.maximum(lost * ~near_es, gained * ~near_ed)
    detours = np.abs(areas - np.roll(areas, 1, axis=0)).sum(axis=0) / 2 - np.ptp(areas, axis=0)
    off = np.abs(areas - ndimage.median_filter(areas, (len(areas) // 2 | 1, 1), mode="wrap"))
    repeated = detours * (off >= 0.5 * off.max(axis=0)) * (case.anatomy.kind != Kind.VOLUME)
    # Where a single frame explains the detour, only that frame is named.
    repeated = repeated * (single.max(axis=0) < 0.5 * detours)
    flicker = case.percent(np.maximum(single, repeated), value) / case.coarseness(USUAL_FRAMES)
    limit = "flicker_percent" if value in POOLS.values() else "wall_flicker_percent"
    return Reading(limit, flicker, f"The {NAMES[value]} flickers")


def _out_of_step(case: Case) -> Reading:
    areas = case.planes.counts[..., LV]
    waves = np.fft.rfft(areas, axis=0)[1]
    # Near the apex a diseased wall may really move against the rest.
    judged = (case.percent(areas.max(axis=0), LV) > 50) & (areas > 0).all(axis=0)
    judged &= case.percent(np.ptp(areas, axis=0), LV) > BEATING_PERCENT
    lag = np.zeros(areas.shape)
    if judged.sum() >= 3:
        # The beat may travel along a diseased ventricle, but not by leaps.
        apart = np.abs(np.angle(waves[judged, None] * waves[judged].conj()))
        leaps, from_usual = np.pad(np.diagonal(apart, 1), 1), apart[apart.sum(axis=1).argmin()]
        lag[:, judged] = np.maximum(leaps[:-1], leaps[1:]).clip(max=from_usual) * 50 / np.pi
    return Reading("lag_percent", lag, "The LV beats {:.0f} % of a cycle out of step with the rest")
