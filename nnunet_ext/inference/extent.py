"""Which slices belong to a ventricle: decided along the stack and round the beat."""

import numpy as np
from scipy import ndimage, special

TEMPERATURE = 2.0  # the network is surer of its training subjects than it should be of others
SURE_IN, SURE_OUT = 3.0, -2.5  # so one spoiled slice does not cut off what lies beyond it
BEAT_SHARE = 0.06  # the sigma of the smoothing over time
RAMP = 1.0  # the tempered logit beyond which an end slice counts wholly, or not at all
SLIVER = 0.15  # a smaller share of a slice is neither drawn nor cut off
TIP = 0.35  # of the widest section: a narrower slice is never divided


def presence(logits: np.ndarray, pools: np.ndarray, *, stills: bool, step: int = 1) -> np.ndarray:
    """Probabilities from ``(frame, slice, group)`` logits, over 0.5 in one run of slices.

    ``pools`` are the areas of blood, and 0 for a group that is no ventricle. ``step`` slices make
    up one of a cine's.
    """
    logits = _round_the_beat((logits / TEMPERATURE).clip(2 * SURE_OUT, 2 * SURE_IN), stills)
    if step > 2:
        logits = ndimage.gaussian_filter1d(logits, step / 4, axis=1, mode="nearest")
    fullness = (pools * special.expit(logits.min(axis=0))).sum(axis=1)
    for group in np.flatnonzero(np.ptp(fullness, axis=0)):
        order = fullness[:, group].argsort()
        logits[order, :, group] = _rising(logits[order, :, group])
    # A scrap beyond the apex must not outvote the slice before it.
    size = ((pools + 1) / (TIP * pools.max(axis=1, keepdims=True) + 1)).clip(max=1)
    taken = _best_run(logits.clip(SURE_OUT, SURE_IN) * np.where(logits > 0, size, 1))
    # A slice that the others outvote is as doubtful as can be.
    return special.expit(np.where(taken == (logits > 0), logits, np.where(taken, 0.1, -0.1)))


def _round_the_beat(values: np.ndarray, stills: bool) -> np.ndarray:
    if stills:
        return values
    return ndimage.gaussian_filter1d(values, BEAT_SHARE * len(values), axis=0, mode="wrap")


def _rising(values: np.ndarray) -> np.ndarray:
    """The nearest values that never fall: a ventricle gains no slice as it empties."""
    return (np.maximum.accumulate(values) + np.minimum.accumulate(values[::-1])[::-1]) / 2


def _best_run(votes: np.ndarray) -> np.ndarray:
    """Per frame and group, the consecutive slices with the highest sum."""
    sums = np.cumsum(np.pad(votes, ((0, 0), (1, 0), (0, 0))), axis=1)
    stop = (sums - np.minimum.accumulate(sums, axis=1)).argmax(axis=1, keepdims=True)
    index = np.arange(sums.shape[1])[:, None]
    start = np.where(index <= stop, sums, np.inf).argmin(axis=1, keepdims=True)
    return ((index >= start) & (index < stop))[:, :-1]


def shares(odds: np.ndarray, areas: np.ndarray, *, stills: bool) -> np.ndarray:
    """How much of each thick slice counts, from one ventricle's ``(frame, slice)`` probabilities.

    The valve plane takes time to cross a slice. A slice that came and went as a whole would put a
    step into the volume curve, and let a trace of noise move the EF by several points.
    """
    taken = odds >= 0.5
    if not (always := taken.all(axis=0)).any():
        return taken.astype(float)
    widest = int(np.where(always, areas.sum(axis=0), -1).argmax())
    soft = (0.5 + special.logit(odds) / (2 * RAMP)).clip(0, 1)
    counted = np.ones(odds.shape)
    for side in (np.arange(widest)[::-1], np.arange(widest + 1, odds.shape[1])):
        outwards = soft[:, side]
        within = np.maximum.accumulate(outwards[:, ::-1], axis=1)[:, ::-1]
        beyond = np.minimum.accumulate(np.where(taken[:, side], 1, outwards), axis=1)
        reach = _round_the_beat(np.where(taken[:, side], within, beyond).sum(axis=1), stills)
        counted[:, side] = reach[:, None] - np.arange(len(side))
    counted = ((counted - SLIVER) / (1 - 2 * SLIVER)).clip(0, 1)
    largest = areas.max(axis=0)
    return np.where(largest < TIP * largest[always].max(), counted.round(), counted)
