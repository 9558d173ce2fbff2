"""Tidy short-axis contours: one cavity in one wall, with no holes or specks."""

import numpy as np
from scipy import ndimage

from nnunet_ext.imaging.geometry import bounding_box
from nnunet_ext.imaging.labels import BACKGROUND, LV, MYO, RV, LabelSet

# At the base, the RV's inflow and outflow lie apart.
SECOND_PIECE, SECOND_OF_WIDEST = 0.3, 0.18  # of the slice's largest, and of the widest section
_SIDES = np.zeros((3, 3, 3), bool)
_SIDES[1] = ndimage.generate_binary_structure(2, 1)
_CORNERS = _SIDES.any(axis=(1, 2), keepdims=True) & np.ones((3, 3), bool)


def tidy_contours(labels: np.ndarray, label_set: LabelSet) -> np.ndarray:
    """Mend each slice of a ``(z, y, x)`` frame in place. Structures of several pieces stay."""
    if not labels.any():
        return labels
    heart = labels[bounding_box(labels, (0, 1, 1))]
    left = np.isin(heart, (LV, MYO))
    heart[_specks(left | (heart > RV) & _holes(left), 1.0) & left] = BACKGROUND
    if "lv" in label_set and "myo" in label_set:
        heart[_specks(heart == LV, 1.0)] = MYO
        heart[_holes(heart == LV) & (heart <= MYO)] = LV
        heart[_holes(np.isin(heart, (LV, MYO))) & (heart == BACKGROUND)] = MYO
        _join_wall(heart)
    for structure in label_set:
        if structure.one_piece and structure.value > MYO:
            mask = heart == structure.value
            least = SECOND_OF_WIDEST * np.count_nonzero(mask, axis=(1, 2)).max()
            heart[_specks(mask, SECOND_PIECE, least)] = BACKGROUND
            heart[_holes(heart == structure.value) & (heart == BACKGROUND)] = structure.value
    return labels


def _specks(mask: np.ndarray, share: float, least: float = 0) -> np.ndarray:
    """Beside a slice's largest piece, those under ``share`` of it or under ``least`` pixels."""
    parts, count = ndimage.label(mask, _CORNERS)
    if count == np.count_nonzero(mask.any(axis=(1, 2))):
        return np.zeros_like(mask)
    sizes = np.bincount(parts.ravel()) + np.linspace(0, 0.5, count + 1)  # no two are the largest
    sizes[0] = 0
    size = sizes[parts]
    largest = size.max(axis=(1, 2), keepdims=True)
    return mask & (size < (share * largest).clip(least, largest))


def _holes(mask: np.ndarray) -> np.ndarray:
    parts, _ = ndimage.label(np.pad(~mask, ((0, 0), (1, 1), (1, 1)), constant_values=True), _SIDES)
    return ((parts != parts[:, :1, :1]) & (parts > 0))[:, 1:-1, 1:-1]


def _join_wall(heart: np.ndarray) -> None:
    """Where a thin wall has fallen into pieces, draw it round the cavity, one pixel thick."""
    parts, _ = ndimage.label(heart == MYO, _CORNERS)
    last = np.maximum.accumulate(parts.max(axis=(1, 2)))
    for z in np.flatnonzero(np.diff(last, prepend=0) > 1):
        rim = ndimage.binary_dilation(heart[z] == LV) & (heart[z] != LV) & (heart[z] <= RV)
        heart[z][rim] = MYO
