"""Distances between the surfaces of two masks, and between two contours in a slice."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.measure import find_contours

from nnunet_ext.imaging.geometry import bounding_box

NORMAL_SIGMA_POINTS = 2.0


def surface_distances_mm(
    predicted: np.ndarray, reference: np.ndarray, spacing_mm: Sequence[float]
) -> tuple[float, float, float]:
    """Hausdorff distance, its 95th percentile and the ASSD, over both directions pooled.

    A surface is the mask's voxels that have a face neighbour outside it. Neither may be empty.
    """
    box = bounding_box(predicted | reference)
    a, b = (
        np.argwhere(mask & ~ndimage.binary_erosion(mask)) * spacing_mm
        for mask in (predicted[box], reference[box])
    )
    distances = np.concatenate(
        [KDTree(to, balanced_tree=False).query(points)[0] for points, to in ((a, b), (b, a))]
    )
    return float(distances.max()), float(np.percentile(distances, 95)), float(distances.mean())


def contour_mm(mask: np.ndarray, spacing_mm: Sequence[float]) -> np.ndarray:
    """The longest closed outline of a 2D mask, half-way between pixel centres."""
    box = bounding_box(mask)
    longest = max(find_contours(np.pad(mask[box], 1), 0.5), key=len)
    return (longest[:-1] + [part.start - 1 for part in box]) * spacing_mm


def average_perpendicular_distance(automatic: np.ndarray, manual: np.ndarray) -> float:
    """The mean distance along the normals of one closed ``(n, 2)`` contour to another.

    Where a normal meets no part of the manual contour, its nearest point is taken.
    """
    # As complex numbers, the cross product of a and b is the imaginary part of conj(a) * b.
    points, corners = automatic @ [1, 1j], manual @ [1, 1j]
    tangents = ndimage.gaussian_filter1d(
        automatic, NORMAL_SIGMA_POINTS, axis=0, order=1, mode="wrap"
    ) @ [1, 1j]
    lengths = np.abs(tangents)
    offsets = (corners - points[:, None]) * (tangents.conj() / lengths.clip(min=1e-12))[:, None]
    following = np.roll(offsets, -1, axis=1)
    point, edge = np.nonzero((offsets.real <= 0) != (following.real <= 0))
    start, end = offsets[point, edge], following[point, edge]
    distances = np.full(len(points), np.inf)
    np.minimum.at(
        distances, point, np.abs(start.imag + (end - start).imag * start.real / (start - end).real)
    )
    missed = np.isinf(distances)
    distances[missed] = np.abs(corners - points[missed, None]).min(axis=1, initial=math.inf)
    return float(np.average(distances, weights=lengths + 1e-12))
