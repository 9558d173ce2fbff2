"""The images of one slice, put in order of time."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnunet_ext.imaging.io.axes import FRAME_TIME_RANGE_MS
from nnunet_ext.imaging.io.dicom.planes import Plane

BEAT_RANGE_MS = (60.0, 3000.0)  # from a mouse to a heart block
STEADY_STEPS = 0.2  # of the usual step between frames
COPY_SHARE, BURNT_IN_VALUES, WINDOW_ROUNDING = 0.8, 3, 1
_BEAT_TAGS = ("NominalInterval", "RRIntervalTimeNominal", "CardiacRRIntervalSpecified")
_CLOCK = re.compile(r"(\d\d)(\d\d)(\d\d(?:\.\d+)?)(?:[+-]\d{4})?$")


def grouped[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def most_common(values: Iterable[int]) -> int:
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value))


@dataclass(frozen=True, eq=False)
class Loop:
    """One acquisition of one slice, in order of time."""

    planes: list[Plane]
    whole: bool = False  # known to be one beat, since the trigger time starts again after it

    @property
    def first(self) -> Plane:
        return self.planes[0]

    def __len__(self) -> int:
        return len(self.planes)

    @cached_property
    def steps_ms(self) -> np.ndarray:
        """Between trigger times or, without them, on the scanner's clock; empty if unknown."""
        steps = np.diff([plane.trigger_ms or 0 for plane in self.planes])
        if steps.any():
            return steps
        steps = np.diff([_clock_ms(plane) or np.nan for plane in self.planes])
        return steps if _is_steady(steps) and steps.max() < FRAME_TIME_RANGE_MS[1] else steps[:0]

    @property
    def step_ms(self) -> float | None:
        return float(self.steps_ms.mean()) if self.steps_ms.size else None

    @property
    def beat_ms(self) -> float | None:
        """The beat's length by the header."""
        rate = self.first.number("HeartRate")
        stated = (*map(self.first.number, _BEAT_TAGS), rate and 60_000 / rate)
        return next((ms for ms in stated if ms and BEAT_RANGE_MS[0] < ms < BEAT_RANGE_MS[1]), None)

    @property
    def announced(self) -> int:
        """How many frames the header says there are, or 0."""
        count = int(self.first.number("CardiacNumberOfImages") or 0)
        return count if count > 1 else 0

    @property
    def order(self) -> tuple[object, ...]:
        """Sorts acquisitions from the earliest."""
        when, number = min(plane.acquired for plane in self.planes)
        return when, self.first.series_number, number, self.first.instance_number or 0

    def is_copy_of(self, other: "Loop") -> bool:
        """Whether these are the other's pixels, perhaps with contours or text burnt in."""
        if (len(self), self.first.shape) != (len(other), other.first.shape):
            return False
        frames = {0, len(self) // 3}
        return all(_is_copy(self.planes[t].pixels(), other.planes[t].pixels()) for t in frames)


def _is_copy(own: np.ndarray, other: np.ndarray) -> bool:
    if np.array_equal(own, other):
        return True
    changed, enough = own[own != other], (1 - COPY_SHARE) * own.size
    if changed.size >= enough:  # a workstation saves its window, and then draws on it
        changed = own[np.abs(own - _windowed_like(own, other)) > WINDOW_ROUNDING]
    few = 0 < changed.size < enough and len(np.unique(changed)) <= BURNT_IN_VALUES
    return few and len(np.unique(own)) > 4 * BURNT_IN_VALUES


def _windowed_like(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """``other`` with each of its values replaced by the median that ``own`` has there."""
    _, which, counts = np.unique(other, return_inverse=True, return_counts=True)
    by_value = own.ravel()[np.lexsort((own.ravel(), which.ravel()))]
    return by_value[np.cumsum(counts) - counts // 2 - 1][which].reshape(own.shape).astype(float)


def _clock_ms(plane: Plane) -> float | None:
    found = _CLOCK.search(plane.acquired[0])
    return found and 1000 * float(np.array(found.groups(), float) @ [3600, 60, 1])


def _is_steady(steps: np.ndarray) -> bool:
    return bool(steps.size and steps.min() > 0 and np.ptp(steps) <= STEADY_STEPS * np.median(steps))


_CLOCKS: dict[str, Callable[[Plane], float | None]] = {
    "trigger": lambda plane: plane.trigger_ms,
    "phase": lambda plane: plane.temporal_index,
    "instance": lambda plane: plane.instance_number,
    "clock": _clock_ms,
}


def loops_of(planes: list[Plane]) -> list[Loop]:
    """The acquisitions that one series holds at one place. What nothing orders is a loop each."""
    files = grouped(planes, lambda p: (str(p.value("SOPInstanceUID")), p.frame, p.trigger_ms))
    if len({same[0].value("SOPInstanceUID") for same in files}) > 1:  # not one UID for all
        planes = [same[0] for same in files]
    for name, clock in _CLOCKS.items() if len(planes) > 1 else ():
        times = {plane: clock(plane) for plane in planes}
        if None in times.values() or len(set(times.values())) == 1:
            continue
        distinct = [p for same in grouped(planes, times.get) for p in without_duplicates(same)]
        loops = _takes(distinct) if name == "trigger" else [Loop(distinct)]
        for loop in loops:
            loop.planes.sort(key=lambda plane: times[plane] or 0)
        steps = np.diff([times[plane] or 0 for plane in distinct])
        if name == "trigger" or (loops[0].step_ms if name == "clock" else _is_steady(steps)):
            return loops
        if name == "phase":
            break
    return [Loop([plane]) for plane in planes]


def without_duplicates(planes: list[Plane]) -> list[Plane]:
    """Copies under new UIDs hold the same pixels; a repeated breath-hold does not."""
    if len(planes) == 1:
        return planes
    return [same[0] for same in grouped(planes, lambda plane: plane.pixels().tobytes())]


def _takes(planes: list[Plane]) -> list[Loop]:
    """Split a slice's triggered images where the cycle is gone through again."""
    if _is_steady(np.diff(sorted(plane.trigger_ms or 0 for plane in planes))):
        return [Loop(planes)]
    for key in (lambda p: p.acquired[1], lambda p: p.acquired[0]):
        takes = grouped(planes, key)
        starts, ends = ([f(p.trigger_ms or 0 for p in take) for take in takes] for f in (min, max))
        if len(takes) > 1 and max(starts) < min(ends):  # each goes through the same cycle
            return list(map(Loop, takes))
    # Some scanners give each phase an acquisition number, so it comes after one that tells all.
    counted = len({plane.instance_number for plane in planes}) == len(planes)
    ordered = sorted(planes, key=lambda p: (p.acquired[: 2 - counted], p.instance_number or 0))
    triggers = np.array([plane.trigger_ms or 0 for plane in ordered])
    steps = np.diff(triggers)
    restarts = np.flatnonzero(steps < 0) + 1
    takes = [[ordered[i] for i in part] for part in np.split(np.arange(len(ordered)), restarts)]
    rising = steps[steps >= 0]
    step = float(np.median(rising)) if len(rising) > 2 * len(restarts) > 0 else 0
    if step and _is_steady(rising) and step * (len(ordered) - 1.5) > np.ptp(triggers):
        return _beats(takes, step)
    repeats = len(set(triggers)) < len(triggers) and min(map(len, takes)) > 1
    even = all(
        len(take) > 2 and _is_steady(np.diff([p.trigger_ms or 0 for p in take])) for take in takes
    )
    return list(map(Loop, takes if repeats or even else [planes]))


def _beats(runs: list[list[Plane]], step_ms: float) -> list[Loop]:
    """The whole beats of a recording whose trigger time starts again at each R wave."""
    first, last = runs[0], runs[-1]
    late = (first[0].trigger_ms or 0) > max(
        run[0].trigger_ms or 0 for run in runs[1:]
    ) + step_ms / 2
    beats = [Loop(run, whole=True) for run in runs[int(late) : -1]]
    if not beats:  # the start of one beat, and the end of the one before it
        end_ms = (last[-1].trigger_ms or 0) + step_ms / 2
        return [Loop(last + [p for p in first if (p.trigger_ms or 0) > end_ms], whole=True)]
    return beats + [Loop(last)] * (len(last) >= max(map(len, beats)))
