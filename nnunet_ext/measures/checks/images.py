"""Each image against its neighbours. A spoiled one misleads a model and a person alike."""

from collections.abc import Iterator

import numpy as np

from nnunet_ext.imaging.labels import RV
from nnunet_ext.measures.checks.reading import Case, Reading
from nnunet_ext.measures.sections import in_runs
from nnunet_ext.measures.volumes import MIN_RATE_FRAMES

USUAL_SLICE_MM = 10.0
BEYOND_HEART_FACTOR = 1.5
BLOCKS = 24  # across the heart: coarse enough to forgive noise and breathing


def check_images(case: Case) -> Iterator[Reading]:
    pixels = case.anatomy.slice_pixels
    used = np.flatnonzero(case.anatomy.from_apex(case.anatomy.segmentation.shown).any(axis=(0, 2)))
    # The limits hold for a view of the ventricles.
    if min(pixels.shape[2:]) < 4 or not case.anatomy.segmentation.shown[..., :RV].any():
        return
    # A spoiled slice at either end of the heart has no labels, but a sound one differs there too.
    near = np.zeros(pixels.shape[1], bool)
    near[max(used[0] - 1, 0) : used[-1] + 2] = True
    leniency = np.full(len(near), BEYOND_HEART_FACTOR)
    leniency[used[0] : used[-1] + 1] = 1
    if case.is_solid and case.anatomy.segmentation.grid.is_stack:
        yield from _along_the_stack(pixels, near, leniency, case.anatomy.slices.grid.spacing_mm[0])
    if case.is_cycle and len(pixels) >= MIN_RATE_FRAMES:
        thick = case.anatomy.segmentation.grid.is_stack
        yield from _round_the_cycle(pixels, near & (thick | (np.arange(len(near)) % 4 == 0)))


@in_runs
def _coarse(pixels: np.ndarray) -> np.ndarray:
    """``(frame, z, block)`` means, less each image's own and scaled to a length of 1."""
    for axis in (2, 3):
        step = max(1, pixels.shape[axis] // BLOCKS)
        starts = np.arange(0, pixels.shape[axis] + 1, step)
        pixels = np.add.reduceat(pixels, starts[starts < pixels.shape[axis]], axis, np.float32)
        pixels = pixels.take(range(len(starts) - 1), axis)
    blocks = pixels.reshape(*pixels.shape[:2], -1)
    blocks = blocks - blocks.mean(axis=-1, keepdims=True)
    return blocks / np.linalg.norm(blocks, axis=-1, keepdims=True).clip(1e-12)


def _factor(values: np.ndarray, near: np.ndarray) -> np.ndarray:
    """How many times larger or smaller ``(frame, z)`` values are than those of the usual slice."""
    values = values.clip(1e-12)
    usual = np.median(values[:, near], axis=1, keepdims=True)
    return np.maximum(values / usual, usual / values)


def _along_the_stack(
    pixels: np.ndarray, near: np.ndarray, leniency: np.ndarray, slice_mm: float
) -> Iterator[Reading]:
    spread, grain = np.zeros((2, *pixels.shape[:2]))
    for frame, images in enumerate(pixels):
        images = images.astype(np.float32)
        spread[frame] = images.std(axis=(1, 2))
        grain[frame] = np.abs(np.diff(images, 2, axis=2)).mean(axis=(1, 2))
    filled = near & (spread > 0)  # a blank slice beyond the heart is padding
    blocks = _coarse(pixels)
    # A slice at the stack's end has one neighbour, which may well differ from it.
    alike = np.pad(
        (blocks[:, 1:] * blocks[:, :-1]).sum(axis=-1), ((0, 0), (1, 1)), constant_values=1
    )
    alike = alike.clip(0) ** min(1, USUAL_SLICE_MM / slice_mm)  # likeness decays with distance
    # A coil's shading changes the contrast too, but by degrees.
    steps = np.exp(np.abs(np.diff(np.log(spread.clip(1e-12)), axis=1)))
    steps = np.pad(steps, ((0, 0), (1, 1)), "edge")
    twins = np.pad((pixels[:, 1:] == pixels[:, :-1]).all(axis=(2, 3)), ((0, 0), (1, 1)))
    frozen = np.all([(each == pixels[0]).all(axis=(1, 2)) for each in pixels], axis=0)
    readings = {
        "unlike_percent": (
            100 * (1 - np.maximum(alike[:, :-1], alike[:, 1:])),
            "The image is unlike the next slices",
        ),
        "grain_factor": (
            _factor(grain / spread.clip(1e-12), near) / leniency,
            "The image is much noisier or more blurred than the other slices",
        ),
        "contrast_factor": (
            np.minimum(steps[:, :-1], steps[:, 1:]).clip(max=_factor(spread, near)) / leniency,
            "The image is much brighter or darker than the other slices",
        ),
        "copied_image": (twins[:, :-1] | twins[:, 1:], "Two slices hold the same image"),
        "frozen_image": (frozen & ~frozen.all(), "A slice holds the same image in every frame"),
    }
    for limit, (value, reason) in readings.items():
        yield Reading(limit, value * filled, reason, own_slices=True)


def _round_the_cycle(pixels: np.ndarray, near: np.ndarray) -> Iterator[Reading]:
    if not near.any():
        return
    blocks, unlike = _coarse(pixels)[:, near], np.zeros(pixels.shape[:2])
    alike = (blocks * np.roll(blocks, 1, axis=0)).sum(axis=-1)
    usual = np.median(alike, axis=0)
    best = np.maximum(alike, np.roll(alike, -1, axis=0))
    unlike[:, near] = 100 * (1 - best / usual.clip(0.5)) * (usual > 0.5)
    reason = "The image is unlike the frames before and after it"
    yield Reading("unlike_frame_percent", unlike, reason, own_slices=True)
