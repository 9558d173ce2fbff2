"""One frame's scores, on the slices and structures that have a reference."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nnunet_ext.evaluation.distances import (
    average_perpendicular_distance,
    contour_mm,
    surface_distances_mm,
)
from nnunet_ext.evaluation.overlap import dice, relative_volume_difference_percent
from nnunet_ext.imaging.geometry import bounding_box
from nnunet_ext.imaging.labels import IGNORE, LV, MYO, STRUCTURES
from nnunet_ext.imaging.series import Segmentation
from nnunet_ext.measures.volumes import base_is_last

GOOD_CONTOUR_MM = 5.0  # the Sunnybrook challenge's convention
LEVELS = ("apex", "middle", "base")
FOUND, MISSED, EXTRA, MISSING_CASE = "found", "missed", "extra", "missing case"

Row = dict[str, Any]


def _status(predicted: np.ndarray, truth: np.ndarray) -> str:
    return EXTRA if not truth.any() else FOUND if predicted.any() else MISSED


def _near_heart(reference: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both cropped in plane, with nothing predicted where the reference says ``ignore``."""
    scored = reference != IGNORE
    reference, predicted = reference * scored, predicted * (scored & (predicted != IGNORE))
    box = bounding_box((reference | predicted).any(axis=0), 1)
    return reference[:, *box], predicted[:, *box]


def volume_scores(reference: Segmentation, frame: int, predicted: np.ndarray) -> Iterator[Row]:
    """A structure on one side only gets the worst distance there is: the grid's diagonal."""
    spacing_mm = reference.grid.spacing_mm
    diagonal_mm = float(np.linalg.norm(spacing_mm * reference.grid.shape))
    truths, guesses = _near_heart(reference.labels[frame], predicted)
    for (name, label), drawn in zip(STRUCTURES.items(), reference.drawn[frame].T, strict=True):
        truth, guess = truths == label, (guesses == label) & drawn[:, None, None]
        if not (truth.any() or guess.any()):
            continue
        status = _status(guess, truth)
        distances = (
            surface_distances_mm(guess, truth, spacing_mm.tolist())
            if status == FOUND
            else [diagonal_mm] * 3
        )
        whole = drawn.all() and not reference.counts[frame, :, IGNORE].any()
        yield {
            "structure": name,
            "dice": dice(guess, truth),
            **dict(zip(("hd_mm", "hd95_mm", "assd_mm"), distances, strict=True)),
            "rvd_percent": relative_volume_difference_percent(guess, truth) if whole else math.nan,
            "status": status,
        }


def slice_levels(counts: np.ndarray) -> np.ndarray:
    """For each slice, the third of the LV that it lies in or beyond, as an index of ``LEVELS``."""
    covered = np.flatnonzero(counts[:, LV] + counts[:, MYO])
    height = (np.arange(len(counts)) - covered[0] + 0.5) / (np.ptp(covered) + 1)
    return (3 * (height if base_is_last(counts) else 1 - height)).clip(0, 2).astype(int)


def slice_scores(reference: Segmentation, frame: int, predicted: np.ndarray) -> Iterator[Row]:
    """A contour on one side only counts as if the other had shrunk to its centre."""
    areas, pixel_mm = (
        reference.counts[frame][:, [LV, MYO]].sum(axis=1),
        reference.grid.spacing_mm[1:].tolist(),
    )
    if not areas.any():
        return
    truths, guesses = _near_heart(reference.labels[frame], predicted)
    for contour, inside in (("endocardium", LV), ("epicardium", MYO)):
        masks = [(each >= LV) & (each <= inside) for each in (truths, guesses)]
        for z, (level, truth, guess) in enumerate(
            zip(slice_levels(reference.counts[frame]), *masks, strict=True)
        ):
            if not reference.drawn[frame, z, :inside].all() or not (truth.any() or guess.any()):
                continue
            status = _status(guess, truth)
            outlines = [contour_mm(mask, pixel_mm) for mask in (guess, truth) if mask.any()]
            if status == FOUND:
                distance = average_perpendicular_distance(*outlines)
            else:
                distance = float(
                    np.linalg.norm(outlines[0] - outlines[0].mean(axis=0), axis=1).mean()
                )
            yield {
                "slice": z,
                "level": LEVELS[level],
                "contour": contour,
                "dice": dice(guess, truth),
                "apd_mm": distance,
                "apd_pixels": distance / math.sqrt(math.prod(pixel_mm)),
                "good": status == FOUND and distance < GOOD_CONTOUR_MM,
                "status": status,
            }
