"""Connected components of labels."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from nnunet_ext.imaging.geometry import bounding_box
from nnunet_ext.imaging.labels import LV, MYO


def largest_component(mask: np.ndarray) -> np.ndarray:
    parts, count = ndimage.label(mask, np.ones((3,) * mask.ndim))
    return parts == np.bincount(parts[mask]).argmax() if count > 1 else mask


def keep_largest(
    labels: np.ndarray,
    *,
    thick_slices: bool = False,
    largest: Callable[[np.ndarray], np.ndarray] = largest_component,
) -> np.ndarray:
    """Keep the largest connected component of each label in a ``(z, y, x)`` frame, in place.

    Between thick slices the wall can narrow by more than its thickness. There, myocardium that
    lines the kept LV pool counts as connected.
    """
    if not labels.any():
        return labels
    heart = labels[bounding_box(labels)]
    for label in np.flatnonzero(np.bincount(heart.ravel())[1:]) + 1:
        mask = heart == label
        kept = largest(mask)
        if label == MYO and thick_slices and (kept != mask).any():
            kept |= largest(mask | (heart == LV))
        heart[mask & ~kept] = 0
    return labels
