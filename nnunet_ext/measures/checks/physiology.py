"""Whether the numbers are those of a beating heart."""

from collections.abc import Iterator

import numpy as np

from nnunet_ext.imaging.labels import LV
from nnunet_ext.imaging.series import MIN_CINE_FRAMES
from nnunet_ext.measures.checks.reading import POOLS, Case, Reading
from nnunet_ext.measures.rates import beats_in
from nnunet_ext.measures.size import pixel_mm2

CLINICAL_PIXEL_MM2 = 0.4  # animal scanners have finer ones
SMALL_EDV_ML = 15.0
USUAL_FRAMES = 20


def check_physiology(case: Case) -> Iterator[Reading]:
    yield from _plausibility(case)
    yield from _balance(case)
    if case.is_cycle:
        yield from _curves(case)
    elif case.predicted and not case.chosen and 2 < len(case.anatomy.pixels) < MIN_CINE_FRAMES:
        reason = "So few frames may miss ED or ES. If they do not, name both (--ed, --es)"
        yield Reading("few_frames", 1, reason)


def _plausibility(case: Case) -> Iterator[Reading]:
    values = case.function.values
    for title in POOLS:
        side = title.lower()
        ends = [frame for frame in case.function.frames_of(side) if frame is not None]
        if (ef := values[f"{side}_ef_percent"]) is not None:
            reason = f"An {title} EF of {ef:.0f} % is not plausible"
            yield Reading("ef_percent", ef, reason, ends)
            yield Reading(f"{side}_remaining_percent", 100 - ef, reason, ends)
        if edv := values[f"{side}_edv_ml"]:
            reason = f"An {title} EDV of {edv:.3g} mL is not plausible; check the voxel spacing"
            yield Reading("edv_ml", edv, reason)
    edv, grid = values["lv_edv_ml"], case.anatomy.segmentation.grid
    if edv and pixel_mm2(grid) >= CLINICAL_PIXEL_MM2:
        reason = f"An LV EDV of {edv:.3g} mL is an infant's at most; check the voxel spacing"
        yield Reading("edv_smallness", SMALL_EDV_ML / edv, reason)
    if ratio := values["lv_mass_to_volume_g_per_ml"]:
        reason = f"An LV mass of {ratio:.2f} g per mL of EDV is not plausible"
        yield Reading("mass_to_volume_factor", max(ratio, 1 / ratio), reason, [case.ed])
    if ratio := values["rv_to_lv_edv_ratio"]:
        reason = f"The RV holds only {100 * ratio:.0f} % of the LV's EDV; part of it may be missing"
        yield Reading("lv_to_rv_ratio", 1 / ratio, reason, [case.ed])


def _balance(case: Case) -> Iterator[Reading]:
    function = case.function
    if function.ed_frame is None or function.es_frame is None:
        return
    ends, values = [function.ed_frame, function.es_frame], function.values
    reason = "The myocardial volume differs by {:.0f} % between ED and ES; muscle keeps its volume"
    yield Reading("mismatch_percent", values["myocardial_mismatch_percent"], reason, ends)
    left, right = values["lv_sv_ml"], values["rv_sv_ml"]
    if left and right is not None and max(left, right) > 0:
        reason = (
            f"The LV ejects {left:.3g} mL and the RV {right:.3g} mL. Without a leaking valve or a "
            "shunt they should agree"
        )
        difference = 100 * abs(left - right) / max(left, right)
        yield Reading("stroke_difference_percent", difference, reason, ends)
    wall = function.curves_ml.get("myo", np.empty(0))
    if np.isfinite(wall).sum() > 2:
        off = 100 * np.abs(wall / np.nanmedian(wall) - 1)
        reason = "The myocardial volume strays by {:.0f} % from its usual value"
        worst = np.flatnonzero(off >= 0.75 * np.nanmax(off)).tolist()
        yield Reading("wall_swing_percent", np.nanmax(off), reason, worst)
    if case.is_cycle and (rv_es := function.phases.rv_es) is not None:
        frames = len(case.anatomy.pixels)
        apart = min((rv_es - ends[1]) % frames, (ends[1] - rv_es) % frames)
        reason = "The two ventricles are smallest {:.0f} % of a beat apart"
        yield Reading("rv_delay_percent", 100 * apart / frames, reason, [ends[1], rv_es])


def _curves(case: Case) -> Iterator[Reading]:
    for title in POOLS:
        side = title.lower()
        roughness = case.function.values[f"{side}_curve_roughness_percent"]
        if roughness is None:
            continue
        curve = case.function.curves[side]
        bends = np.abs(np.roll(curve, 1) - 2 * curve + np.roll(curve, -1))
        yield Reading(
            f"{side}_roughness_percent",
            roughness / case.coarseness(USUAL_FRAMES),
            f"The {title}'s size jumps from frame to frame (roughness {roughness:.1f} %)",
            np.flatnonzero(bends >= 0.6 * bends.max()).tolist(),
        )
    curve = case.function.curves.get("lv", np.full(1, np.nan))
    if not np.isfinite(curve).all() or not np.ptp(curve):
        return
    reason = "The frames span {} beats, as in a real-time cine. Export a single beat"
    yield Reading("beats", beats_in(case.planes.counts[..., LV]), reason)
    gap = abs(curve[0] - curve[-1])
    if case.whole_beat and gap > 1.5 * np.abs(np.diff(curve)).max():
        reason = (
            "The LV ends the cycle {:.0f} % of its stroke away from where it began, so the frames "
            "may not span a beat"
        )
        yield Reading("open_cycle_percent", 100 * gap / np.ptp(curve), reason, [0, len(curve) - 1])
