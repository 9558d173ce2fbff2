"""Cutting down a basal slice that the valve plane crosses."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from nnunet_ext.imaging.contours import tidy_contours
from nnunet_ext.imaging.labels import BACKGROUND, LV, MYO, RV, LabelSet

AWAY_FROM_RV = 0.05  # decides where an LV is cut whose wall is even


def trim_base(frames: Sequence[np.ndarray], counted: np.ndarray, label_set: LabelSet) -> None:
    """Cut straight across, in place, where only a ``(frame, z, value - 1)`` share of a pool counts.

    The LV keeps the side with the most wall, and the RV its outflow tract: the parts that a slice
    holds longest in systole.
    """
    divided = (counted > 0) & (counted < 1)
    if not divided.any():
        return
    body = _centre(np.concatenate(frames[:: len(frames) // 4 + 1]) == RV)
    for z in np.flatnonzero(divided.any(axis=(0, 2))):
        section = np.array([each[z] for each in frames])
        left, wall, right = (_centre(section == value) for value in (LV, MYO, RV))
        across, outflow = np.nan_to_num(left - right), np.nan_to_num(right - body)
        if across.any():
            septum = across[::-1] * (1, -1)
            outflow = septum * np.sign(septum @ outflow)
        kept_sides = {(LV, MYO): np.nan_to_num(wall - left) + AWAY_FROM_RV * across, (RV,): outflow}
        for values, side in kept_sides.items():
            depth = np.tensordot(np.add(side, (1e-6, 1e-8)), np.indices(section.shape[1:]), 1)
            for frame in np.flatnonzero((section == values[0]).any(axis=(1, 2))).tolist():
                if (share := counted[frame, z, values[0] - 1]) < 1:
                    image = frames[frame][z]
                    limit = np.quantile(depth[image == values[0]], 1 - share)
                    image[np.isin(image, values) & (depth < limit)] = BACKGROUND
    for frame in np.flatnonzero(divided.any(axis=(1, 2))).tolist():
        tidy_contours(frames[frame], label_set)


def _centre(masks: np.ndarray) -> np.ndarray:
    """Of ``(image, y, x)`` masks laid over each other."""
    return np.array(ndimage.center_of_mass(masks.sum(axis=0)) if masks.any() else (np.nan, np.nan))
