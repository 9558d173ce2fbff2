"""The kinds of registration, and each engine's settings for them."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class SyN:
    """Arguments of ``antsRegistration``."""

    metric: str
    iterations: Sequence[int]  # per level, each half as coarse as the one before
    flow_variance: float
    total_variance: float


@dataclass(frozen=True)
class Demons:
    levels: Sequence[tuple[int, int]]  # shrink factor, iterations
    step_sigma: float  # in each level's voxels, as is field_sigma
    field_sigma: float
    damping: float


@dataclass(frozen=True)
class Task:
    voxel_mm: float  # finer images of an adult's heart are shrunk to this
    ants: SyN
    fast: Demons
    shifts: bool = False  # whether each image may come from another breath-hold


ADULT_CROP_MM = 100.0
THIN_SLICE_MM = 2.5  # neighbours this close look alike, and need a fraction of the work

ACROSS_THICK_SLICES = Task(
    1.2,
    SyN("CC", (8, 10, 8, 0), 3, 0.3),
    Demons(((8, 4), (4, 10), (2, 8), (1, 4)), 3.0, 0.9, 3e-3),
    shifts=True,
)
ACROSS_THIN_SLICES = Task(
    1.2, SyN("CC", (4, 4, 0), 3, 0), Demons(((4, 3), (2, 4), (1, 2)), 2.5, 0.8, 2e-3)
)
ACROSS_FRAMES = Task(
    1.2, SyN("meansquares", (4, 4, 1), 12, 0), Demons(((4, 4), (2, 6), (1, 4)), 4.0, 0.7, 2e-3)
)
ACROSS_VOLUMES = Task(
    2.5, SyN("meansquares", (12, 2), 3, 0), Demons(((2, 6), (1, 4)), 1.5, 0.0, 1e-3)
)


def relative_size(space: Sequence[int], spacing_mm: Sequence[float]) -> float:
    """A crop round a heart against an adult's, up to 1. All lengths above are scaled by it."""
    longest_mm = max(size * mm for size, mm in zip(space, spacing_mm, strict=True))
    return min(longest_mm / ADULT_CROP_MM, 1)


def across_slices(distance_mm: float, size: float) -> Task:
    return ACROSS_THIN_SLICES if distance_mm <= THIN_SLICE_MM * size else ACROSS_THICK_SLICES


def across_phases(rank: int) -> Task:
    return ACROSS_FRAMES if rank == 2 else ACROSS_VOLUMES
