"""One complete loop per slice, all with the same frames, and how those span the beat."""

from dataclasses import dataclass, replace

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.io.axes import plausible_frame_time_ms
from nnunet_ext.imaging.io.dicom.loops import Loop, grouped, without_duplicates
from nnunet_ext.imaging.io.dicom.protocol import Protocol
from nnunet_ext.imaging.io.dicom.remarks import AGAIN, Remarks
from nnunet_ext.imaging.io.dicom.stacks import Stack, series_list
from nnunet_ext.imaging.series import Concern

MISSING_FRAME_RATIO = 1.75  # of the usual step between trigger times
REPEAT_RATE_RATIO, ODD_RATE_RATIO = 1.2, 1.35  # against the stack's heart rate
MIN_BEAT_SPANNED = 0.9  # prospective gating leaves out late diastole
WHOLE_BEAT_SPANNED = 0.96  # below this, the header's beat gives the heart rate
LONG_BEATS, SLOW_BEAT_MS = 1.4, 1200.0
SAME_STEP = 0.02
LATE_START_STEPS, LATE_START_MS = 2.5, 100.0


@dataclass(frozen=True)
class _Usual:
    """What most of a stack's slices have."""

    frames: int
    step_ms: float | None
    beat_ms: float | None

    @classmethod
    def of(cls, stack: Stack) -> "_Usual":
        frames = stack.frames
        full = [own for place in stack.places if (own := [p for p in place if len(p) == frames])]
        alone = [own for own in full if len(own) == 1]
        loops = [
            min(own, key=lambda loop: loop.order) for own in (alone if len(alone) > 2 else full)
        ]
        steps = [loop.step_ms for loop in loops if loop.step_ms]
        beats = [loop.beat_ms for loop in loops if loop.beat_ms]
        return cls(frames, *(float(np.median(ms)) if ms else None for ms in (steps, beats)))

    def rate_ratio(self, loop: Loop) -> float:
        """By what factor a loop's heart rate differs, by its header or by its trigger times."""
        factors = [0.0]
        if loop.beat_ms and self.beat_ms:
            factors.append(abs(np.log(loop.beat_ms / self.beat_ms)))
        step_ms = loop.step_ms or 0
        if step_ms > 0 and self.step_ms and self.step_ms > 0 and not _is_long(loop):
            counts = np.array(
                [len(loop), len(loop) if loop.whole else loop.announced or self.frames]
            )
            factors.append(np.abs(np.log(counts * step_ms / self.frames / self.step_ms)).min())
        return float(np.exp(max(factors)))


def choose_loops(stack: Stack, remarks: Remarks) -> list[Loop]:
    """Of each slice, the last complete acquisition at the stack's heart rate."""
    usual = _Usual.of(stack)
    ratios = _rate_ratios(stack, usual)
    loops = [_choose(stack, z, usual, ratios, remarks) for z in range(len(stack.places))]
    for z, loop in enumerate(loops):
        which = f"Slice {z} (series {loop.first.series_number})"
        if (ratio := usual.rate_ratio(loop)) > ODD_RATE_RATIO:
            reason = f"{which} was acquired at a heart rate {ratio:.1f} times off the others'."
            remarks.concerns.append(Concern("heart_rate_differs", reason, (z,)))
        if difference := Protocol.of(loop.first).difference(stack.protocol):
            remarks.concerns.append(Concern("protocol_differs", f"{which} {difference}.", (z,)))
    if fewer := [loop for loop in loops if _is_short(loop) and not loop.whole]:
        remarks.notes.append(
            f"The header announces {fewer[0].announced} frames, but the {len(fewer[0])} that are "
            "there span the beat."
        )
    if beats := [z for z, loop in enumerate(loops) if loop.whole]:
        reason = "Slices hold several beats, as in a real-time cine. Took one whole beat of each."
        remarks.concerns.append(
            Concern("real_time", reason, tuple(beats), tuple(range(usual.frames)))
        )
    return loops


def _rate_ratios(stack: Stack, usual: _Usual) -> dict[Loop, float]:
    """A series that only repeats slices counts as a whole: stress begins near the limit."""
    ratios = {loop: usual.rate_ratio(loop) for loop in stack.loops}
    earliest = {min(place, key=lambda loop: loop.order).first.series for place in stack.places}
    for own in grouped(stack.loops, lambda loop: loop.first.series):
        if own[0].first.series not in earliest:
            ratios |= dict.fromkeys(own, max(ratios[loop] for loop in own))
    return ratios


def _choose(
    stack: Stack, z: int, usual: _Usual, ratios: dict[Loop, float], remarks: Remarks
) -> Loop:
    place = sorted(stack.places[z], key=lambda loop: loop.order)
    where = f"the slice at {stack.location_mm(place[0]):.1f} mm"
    if len(place) > 1 and all(len(loop) == 1 for loop in place):
        if len(without_duplicates([loop.first for loop in place])) > 1:
            raise InputError(
                f"{where} has {len(place)} images that no trigger or acquisition time orders."
            )
        place = place[:1]
    limit = max(REPEAT_RATE_RATIO, min(ratios[loop] for loop in place))
    alike = [loop for loop in place if ratios[loop] <= limit]
    faults = {loop: _fault(loop, usual, stack) for loop in alike}
    complete = [loop for loop in alike if not faults[loop]]
    if not complete:
        raise InputError(f"{where} {faults[max(alike, key=len)]}. {AGAIN}")
    nearest = min(abs(len(loop) - usual.frames) for loop in complete)
    complete = [loop for loop in complete if abs(len(loop) - usual.frames) == nearest]
    if len(complete) > 1 and len({loop.order for loop in complete}) == 1:
        raise InputError(f"{where} has images that no trigger or acquisition time orders.")
    originals = [
        loop
        for index, loop in enumerate(complete)
        if not any(map(loop.is_copy_of, complete[:index]))
    ]
    chosen = originals[-1]
    others = [loop for loop in place if loop is not chosen]
    if any(loop.whole for loop in place) and len({loop.first.series for loop in place}) == 1:
        return replace(chosen, whole=True)
    at_other_rate = [loop for loop in others if loop not in alike]
    copies = [loop for loop in complete if loop not in originals]
    for loops, why in ((at_other_rate, "has another heart rate"), (copies, "is a copy")):
        if loops:
            remarks.notes.append(
                f"Left out series {series_list(loops)}: it repeats {where} (series "
                f"{chosen.first.series_number}), and {why}."
            )
    if repeats := [loop for loop in others if loop not in at_other_rate + copies]:
        reason = (
            f"{where.capitalize()} was acquired {len(repeats) + 1} times; took the later complete "
            f"repeat (series {chosen.first.series_number}) and not series {series_list(repeats)}."
        )
        remarks.concerns.append(Concern("slice_replaced", reason, (z,)))
    return chosen


def _fault(loop: Loop, usual: _Usual, stack: Stack) -> str | None:
    """Why a loop is not a complete acquisition, if it is not."""
    steps = loop.steps_ms
    if steps.size and steps.min() <= 0:
        return "has different images with one trigger time"
    gap = len(steps) > 2 and steps.max() > MISSING_FRAME_RATIO * np.median(steps)
    if len(loop) != usual.frames and (gap or not _is_whole_anyway(loop, usual)):
        others = sum(any(len(each) == usual.frames for each in place) for place in stack.places)
        return f"has {len(loop)} frames and {others} other slices have {usual.frames}"
    if gap and len(steps) > 3:
        return f"is missing the frame after {loop.planes[int(steps.argmax())].trigger_ms:.0f} ms"
    if _is_short(loop) and not _spans_the_beat(loop, stack):
        return f"has {len(loop)} frames; its header says {loop.announced}"
    return None


def _is_long(loop: Loop) -> bool:
    """Whether this is a real-time recording, which may end anywhere."""
    return len(loop) * (loop.step_ms or 0) > LONG_BEATS * (loop.beat_ms or SLOW_BEAT_MS)


def _is_short(loop: Loop) -> bool:
    """Some scanners announce the images of the whole stack, which are far more."""
    return 1 < len(loop) < loop.announced < 3 * len(loop)


def _is_whole_anyway(loop: Loop, usual: _Usual) -> bool:
    """Whether another number of frames is how the slice was acquired, and not a loss."""
    if min(len(loop), usual.frames) == 1:
        return False
    if loop.whole or len(loop) == loop.announced or _is_long(loop):
        return True
    if not (loop.step_ms and usual.step_ms) or loop.announced == usual.frames:
        return False
    if len(loop) > usual.frames:
        return True
    same_beat = loop.beat_ms / usual.beat_ms if loop.beat_ms and usual.beat_ms else None
    spans = (
        usual.frames * usual.step_ms * (same_beat or 1) / loop.step_ms
    )  # frames, to reach as far
    return spans - len(loop) < (0.75 if same_beat else (usual.frames - len(loop)) / 3)


def _spans_the_beat(loop: Loop, stack: Stack) -> bool:
    """Whether a loop with fewer frames than its header announces is a whole beat all the same."""
    if loop.whole:
        return True
    if loop.beat_ms and loop.step_ms:
        fitting = loop.beat_ms / loop.step_ms
        nearer = abs(fitting - len(loop)) < abs(fitting - loop.announced)
        return nearer and len(loop) / fitting >= MIN_BEAT_SPANNED
    if loop.announced - len(loop) < 3:
        return False
    # The last frame must lead back to the first, as seen in the middle of the stack.
    middle = max(stack.places[len(stack.places) // 2], key=len)
    frames = np.array([plane.pixels().ravel() for plane in middle.planes], np.float32)
    changes = np.square(frames - np.roll(frames, 1, axis=0)).sum(axis=1)
    return len(middle) > 1 and bool(changes[0] <= np.percentile(changes[1:], 75))


def with_same_frames(
    loops: list[Loop], frames: int, remarks: Remarks
) -> tuple[list[Loop], float | None]:
    """Each loop with ``frames`` frames, and the mean time between those."""
    if all(map(_is_long, loops)):
        frames = min(map(len, loops))
        loops = [replace(loop, planes=loop.planes[:frames]) for loop in loops]
    steps = [loop.step_ms for loop in loops if len(loop) == frames and loop.step_ms]
    usual_ms, result, changed = float(np.median(steps or [0])), [], []
    for z, loop in enumerate(loops):
        if len(loop) != frames:
            # Prospective gating has one clock, and each slice stops when its beat does.
            one_clock = (
                not loop.whole and abs((loop.step_ms or np.inf) - usual_ms) < SAME_STEP * usual_ms
            )
            stretch = 1 if one_clock else len(loop) / frames
            nearest = np.minimum(np.rint(np.arange(frames) * stretch), len(loop) - 1).astype(int)
            steps += [loop.step_ms * stretch] if loop.step_ms else []
            changed.append((z, len(loop)))
            loop = replace(loop, planes=[loop.planes[index] for index in nearest])
        result.append(loop)
    if changed:
        slices, counts = zip(*changed, strict=True)
        reason = (
            f"Slice(s) {', '.join(map(str, slices))} have {', '.join(map(str, counts))} frames, "
            f"and were resampled in time to the others' {frames}."
        )
        remarks.concerns.append(Concern("frames_resampled", reason, slices, tuple(range(frames))))
    typical = float(np.median(steps or [1]))
    steps = [
        step for step in steps if 1 / ODD_RATE_RATIO < step / typical < ODD_RATE_RATIO
    ] or steps
    return result, plausible_frame_time_ms(float(np.mean(steps)), 1) if steps else None


def beat_ms(loops: list[Loop], step_ms: float | None, remarks: Remarks) -> float | None:
    """The beat's length, if the frames do not span it."""
    frames, stated = len(loops[0]), [loop.beat_ms for loop in loops if loop.beat_ms]
    if not step_ms or any(loop.whole for loop in loops):
        return None
    start_ms = float(np.median([loop.first.trigger_ms or 0 for loop in loops]))
    late = max(LATE_START_STEPS * step_ms, LATE_START_MS) < start_ms < frames * step_ms
    beat = float(np.mean(stated)) if stated else frames * step_ms + late * start_ms
    spanned = frames * step_ms / beat
    if WHOLE_BEAT_SPANNED <= spanned <= 1 / MIN_BEAT_SPANNED:
        return None
    if not MIN_BEAT_SPANNED <= spanned <= 1:
        effect = "ED may lie outside them" if spanned < 1 else "the heart rate is the header's"
        reason = f"The frames span {spanned:.0%} of the beat, so {effect}."
        remarks.concerns.append(Concern("beat_spanned", reason, frames=(0, frames - 1)))
    return beat
