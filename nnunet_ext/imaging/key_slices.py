"""Recognising labels that were drawn on some slices only."""

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.geometry import AxisOrder
from nnunet_ext.imaging.labels import STRUCTURES
from nnunet_ext.imaging.series import Segmentation


def structures_shown(volume: np.ndarray) -> np.ndarray:
    """``(slice, structure)`` flags for a ``(z, y, x)`` frame."""
    return np.stack([(volume == label).any(axis=(1, 2)) for label in STRUCTURES.values()], axis=1)


def drawing_order(segmentation: Segmentation, frame: int) -> tuple[AxisOrder, int]:
    """The axis order whose slices were drawn on, and the most gaps that a structure has there."""
    orders = [segmentation.grid.standard_order()]
    if not segmentation.grid.is_stack:
        orders += [AxisOrder((1, 0, 2)), AxisOrder((2, 0, 1))]
    shown = [structures_shown(order.apply(segmentation.labels[frame])) for order in orders]
    gaps = [
        max(int((np.diff(np.flatnonzero(each)) > 1).sum()) for each in flags.T) for flags in shown
    ]
    return orders[int(np.argmax(gaps))], max(gaps)


def on_key_slices(segmentation: Segmentation) -> bool:
    """One gap may be a stray voxel; more are skipped slices."""
    return any(drawing_order(segmentation, frame)[1] > 1 for frame in segmentation.drawn_frames)


def require_filled(segmentation: Segmentation) -> None:
    if on_key_slices(segmentation):
        raise InputError("the labels skip slices. Fill them first with 'propagate slices'.")
