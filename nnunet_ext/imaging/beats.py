"""One whole beat, with all slices in step, out of a real-time cine that holds several."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging import rhythm
from nnunet_ext.imaging.segmentation import Segmentation, sealed
from nnunet_ext.imaging.series import Acquisition, Concern, Scan

MIN_FRAMES = 2 * rhythm.MIN_BEAT_FRAMES
BREATHING_MS, BREATHING_FRAMES = (
    1500,
    36,
)  # a recording this long may have been made in free breathing
MAX_COMPARED_FRAMES = 240
SAME_PHASE_SHARE = 0.15  # of the beat
SURE_MARGIN = 0.4  # of a slice's best alignment over one at another phase
MOVING_SHARE = 0.3  # of the upper quartile of the slices' movement
MAX_SPANNED_BEATS = 1.5  # by the header's heart rate
LONGEST_BEAT_MS = 2400
IRREGULAR_SHARE = 0.15


def one_beat(scan: Scan) -> Scan:
    """A cine of several beats as one beat from end-diastole. Any other scan keeps its frames."""
    scan, taken, concerns = _examined(scan)
    return scan if taken is None else _cut(scan, taken, concerns)


def labelled_beat(scan: Scan, read: Callable[[Scan], Segmentation]) -> tuple[Scan, Segmentation]:
    """``one_beat`` with the labels that ``read`` gives, be they of that beat or of all frames."""
    scan, taken, concerns = _examined(scan)
    if taken is None:
        return scan, read(scan)
    beat = _cut(scan, taken, concerns)
    try:
        labels = read(scan)
    except InputError:
        return beat, read(beat)
    if len(labels.labelled_frames) == len(labels):
        return beat, _cut_labels(labels, taken)
    concern = Concern(
        "real_time_labels",
        "This is a real-time cine of several beats, of which only some frames are labelled. The "
        "volumes hold only if each of those shows one phase in all its slices.",
        frames=tuple(labels.labelled_frames),
    )
    step_ms = scan.acquisition.frame_time_ms
    known = replace(scan.acquisition.doubting(concern), beat_ms=step_ms and step_ms * len(taken))
    return replace(scan, acquisition=known), labels


def _examined(scan: Scan) -> tuple[Scan, np.ndarray | None, list[Concern]]:
    """The scan and, if it has several beats, the frame to take for each ``(frame, slice)``."""
    grid, known = scan.grid, scan.acquisition
    duration_ms = scan.frames * (known.frame_time_ms or 0)
    spanned = duration_ms / (known.beat_ms or np.inf)
    cut_before = any(concern.check == "real_time" for concern in known.concerns)
    gated_volume = not grid.is_stack and duration_ms <= BREATHING_MS  # too large to load for this
    if scan.frames < MIN_FRAMES or known.stills or gated_volume or cut_before:
        return scan, None, []
    scan = scan.held()
    pixels = scan.load().pixels
    in_plane_mm = np.delete(grid.spacing_mm, grid.slice_axis).mean()
    slices = np.moveaxis(pixels[:MAX_COMPARED_FRAMES], 1 + grid.slice_axis, 1)
    long = duration_ms > BREATHING_MS or scan.frames >= BREATHING_FRAMES
    signals, widening = rhythm.heart_signals(slices, in_plane_mm, steady=long)
    apart = np.array([rhythm.distances(signal) for signal in signals])
    movement = np.sqrt(apart.mean(axis=(1, 2)))
    moving = movement > MOVING_SHARE * np.percentile(movement, 75)
    periods = [rhythm.period(each) for each in apart]
    found = [own for own, counts in zip(periods, moving, strict=True) if own and counts]
    if len(found) > moving.sum() / 2:
        return scan, *_one_of_several(
            signals, widening, apart, periods, int(np.median(found)), moving
        )
    too_long = spanned > MAX_SPANNED_BEATS or (
        duration_ms > LONGEST_BEAT_MS and scan.frames >= BREATHING_FRAMES
    )
    if len(found) > moving.sum() / 3 + 1 or (too_long and not _closes(apart)):
        raise InputError(
            "this is a real-time cine of several beats, and they cannot be told apart in most "
            "slices. Cut each slice to one beat from end-diastole, or give a gated cine."
        )
    concerns = (
        _out_of_step(signals) if grid.is_stack and scan.frames <= MAX_COMPARED_FRAMES / 2 else []
    )
    return replace(scan, acquisition=known.doubting(*concerns)), None, []


def _closes(apart: np.ndarray) -> bool:
    """Whether the frames are one beat after all, whose last frame leads back to the first."""
    by_lag = [np.diagonal(apart, lag, 1, 2).mean() for lag in range(apart.shape[1])]
    return bool(by_lag[-1] < 0.3 * by_lag[len(by_lag) // 2])


def _around(steps: np.ndarray, frames: int) -> np.ndarray:
    return np.abs((steps + frames // 2) % frames - frames // 2)


def _shifts(signals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per slice: its shift against most others, whether that is sure, and whether it is small."""
    scores, frames = rhythm.alignments(signals), signals.shape[1]
    shifts, time = scores.argmax(axis=1), np.arange(frames)
    away = _around(time - shifts[:, None], frames)
    sure = (
        scores.max(axis=1) - np.where(away > frames / 5, scores, -np.inf).max(axis=1) > SURE_MARGIN
    )
    shifts = (shifts - away[sure if sure.any() else ~sure].sum(axis=0).argmin()) % frames
    return shifts, sure, _around(shifts, frames) <= max(SAME_PHASE_SHARE * frames, 1)


def _out_of_step(signals: np.ndarray) -> list[Concern]:
    if len(signals) < 3:
        return []
    _, sure, in_step = _shifts(signals)
    astray = np.flatnonzero(sure & ~in_step)
    if len(astray) < max(2, sure.sum() / 4):
        return []
    reason = (
        "The slices beat out of step, as in a real-time cine, and hold too little beyond one "
        "beat to be aligned. No frame shows the whole heart in one phase."
    )
    return [Concern("slices_out_of_step", reason, tuple(astray.tolist()), fatal=True)]


def _one_of_several(
    signals: np.ndarray,
    widening: np.ndarray,
    apart: np.ndarray,
    periods: list[int | None],
    usual: int,
    moving: np.ndarray,
) -> tuple[np.ndarray, list[Concern]]:
    low, high = (share * usual for share in rhythm.BEAT_RANGE)
    regular = np.array([bool(own and low <= own <= high) for own in periods])
    expected = [own if own and fits else usual for own, fits in zip(periods, regular, strict=True)]
    slices = np.arange(len(signals))[:, None]
    _, sure, in_step = _shifts(signals[:, :usual])
    triggered = len(signals) == 1 or (sure.any() and in_step[sure].all())
    beats = np.array(list(map(rhythm.whole_beat, apart, expected)))
    frames = round(float(np.median(beats[moving, 1])))
    taken = beats[:, :1] + np.rint(np.arange(frames) * beats[:, 1:] / frames).astype(int)
    taken = np.minimum(taken, beats.sum(axis=1, keepdims=True) - 1)
    doubtful = moving & ~regular
    turns = (np.arange(frames) + np.arange(frames)[:, None]) % frames
    if triggered:  # all recordings begin in one phase, which is found again in each beat
        first = np.arange(max(frames // 4, 2))
        shifts = (
            apart[slices[..., None], first, taken[:, turns[:, first]]].sum(axis=-1).argmin(axis=1)
        )
    else:
        shifts, sure, _ = _shifts(signals[slices, taken])
        if (sure & moving).sum() < moving.sum() / 2:
            raise InputError(
                "this is a real-time cine whose slices cannot be brought into step. Cut each "
                "slice to one beat from end-diastole, or give a gated cine."
            )
        doubtful |= ~sure
    taken = taken[slices, turns[shifts]]
    taken = np.roll(
        taken, -rhythm.end_diastole(signals[slices, taken], widening[slices, taken]), axis=1
    )
    reason = (
        f"This is a real-time cine of about {signals.shape[1] / frames:.1f} beats. Took one beat "
        f"of {frames} frames from each slice and aligned them at end-diastole."
    )
    if np.ptp(beats[moving, 1]) > 2 * IRREGULAR_SHARE * frames:
        reason += (
            f" Those beats are {beats[moving, 1].min()} to {beats[moving, 1].max()} frames long."
        )
    concerns = [Concern("real_time", reason, tuple(range(len(signals))), tuple(range(frames)))]
    if doubtful.any():
        reason = "In some slices the beat is hard to see, so they may be out of step."
        concerns.append(
            Concern("slices_out_of_step", reason, tuple(np.flatnonzero(doubtful).tolist()))
        )
    return taken.T, concerns


def _taken(array: np.ndarray, taken: np.ndarray, slice_axis: int = 0) -> np.ndarray:
    picked = np.moveaxis(array, 1 + slice_axis, 1)[taken, np.arange(taken.shape[1])]
    return np.ascontiguousarray(np.moveaxis(picked, 1, 1 + slice_axis))


def _cut(scan: Scan, taken: np.ndarray, concerns: list[Concern]) -> Scan:
    pixels = _taken(scan.load().pixels, taken, scan.grid.slice_axis)
    known: Acquisition = scan.acquisition
    planes = known.dicom and [[known.dicom[t][z] for z, t in enumerate(row)] for row in taken]
    # What was said about frames concerned those of the whole recording.
    kept = [replace(each, frames=()) for each in known.concerns if each.check != "beat_spanned"]
    dropped = {each.reason for each in known.concerns}
    notes = tuple(note for note in known.notes if note not in dropped)
    known = replace(known, beat_ms=None, dicom=planes, notes=notes, concerns=())
    return replace(
        scan,
        frames=len(taken),
        read=lambda _, frame: pixels[frame],
        acquisition=known.doubting(*kept, *concerns),
    )


def _cut_labels(labels: Segmentation, taken: np.ndarray) -> Segmentation:
    standard = taken[:, :: -1 if labels.grid.standard_order().flips[0] else 1]
    declared = labels.declared
    if declared is not None:
        declared = _taken(np.broadcast_to(declared, labels.drawn.shape), standard)
    carried = np.isin(taken, labels.propagated_frames).any(axis=1)
    return replace(
        labels,
        labels=sealed(_taken(labels.labels, taken, labels.grid.slice_axis)),
        declared=declared,
        propagated_frames=tuple(np.flatnonzero(carried).tolist()),
        made_by=_taken(labels.makers, standard),
    )
