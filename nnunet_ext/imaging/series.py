"""A scan over the cardiac cycle, and its labels."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.geometry import Grid, bounding_box
from nnunet_ext.imaging.labels import BACKGROUND, IGNORE, STRUCTURES

MIN_STACK_SLICES = 4  # fewer cannot cover a ventricle
MIN_CINE_FRAMES = 5  # fewer frames are separate pictures, such as ED and ES


@dataclass(frozen=True)
class Acquisition:
    """What is known of a scan beside its voxels and its grid."""

    frame_time_ms: float | None = None
    stills: bool = False
    beat_ms: float | None = None  # only where the frames do not span the beat
    height_cm: float | None = None
    weight_kg: float | None = None
    notes: tuple[str, ...] = ()  # choices made while reading, for the user to see
    identity: Mapping[str, str] = field(default_factory=dict, repr=False)
    dicom: Any = field(default=None, repr=False)  # the source planes, [frame][slice]


@dataclass(frozen=True, eq=False)
class Series:
    """Images as ``(frame, z, y, x)``, in the file's own axis order until ``standard`` is called."""

    pixels: np.ndarray
    grid: Grid
    acquisition: Acquisition = Acquisition()

    def __len__(self) -> int:
        return len(self.pixels)

    @property
    def stills(self) -> bool:
        """Whether the frames are separate pictures, never each other's neighbours in time."""
        return self.acquisition.stills or len(self) < MIN_CINE_FRAMES

    def standard(self) -> "Series":
        """With slices along z, and the same view however the file's axes were ordered."""
        order = self.grid.standard_order()
        return replace(self, pixels=order.apply(self.pixels), grid=self.grid.reordered(order))

    def with_fresh_header(self) -> "Series":
        return replace(self, grid=replace(self.grid, header=None))


@dataclass(frozen=True, eq=False)
class Scan:
    """A scan that is open but not loaded: frames are read one at a time, by respiratory bin."""

    grid: Grid
    frames: int
    bins: int
    read: Callable[[int, int], np.ndarray]  # (bin, frame) -> (z, y, x)
    acquisition: Acquisition = Acquisition()
    annotations: Mapping[str, Any] = field(default_factory=dict)  # our header extension

    @classmethod
    def in_memory(cls, voxels: np.ndarray, grid: Grid, acquisition: Acquisition) -> "Scan":
        """From ``(frame, z, y, x)`` or ``(bin, frame, z, y, x)``."""
        binned = voxels if voxels.ndim == 5 else voxels[None]
        return cls(grid, binned.shape[1], len(binned), lambda b, t: binned[b, t], acquisition)

    def __len__(self) -> int:
        return self.frames

    def images(self, respiratory_bin: int = 0) -> Iterator[np.ndarray]:
        """Each frame, refusing one that cannot be measured."""
        for frame in range(self.frames):
            volume = self.read(respiratory_bin, frame)
            _check_image(volume, frame, self.grid)
            yield volume

    def load(self, respiratory_bin: int = 0) -> Series:
        pixels = None
        for frame, volume in enumerate(self.images(respiratory_bin)):
            if pixels is None:
                pixels = np.empty((self.frames, *volume.shape), volume.dtype)
            pixels[frame] = volume
        return Series(np.asarray(pixels), self.grid, self.acquisition)


def _check_image(volume: np.ndarray, frame: int, grid: Grid) -> None:
    slices = np.moveaxis(volume, grid.standard_order().axes[0], 0)
    lowest, highest = slices.min(axis=(1, 2)), slices.max(axis=(1, 2))
    if not (np.isfinite(lowest).all() and np.isfinite(highest).all()):
        raise InputError(f"frame {frame} holds values that are not finite (NaN or infinity).")
    filled = np.flatnonzero(highest > lowest)
    if not filled.size:
        raise InputError(f"frame {frame} is blank. Export the scan again.")
    if grid.is_stack and (gaps := np.flatnonzero(np.diff(filled) > 1)).size:
        raise InputError(f"slice {filled[gaps[0]] + 1} of frame {frame} is blank. Export it again.")


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Our label values as ``(frame, z, y, x)``.

    ``declared`` is ``(frame, slice, structure)`` in the grid's standard order: what was looked
    for where. Without it, a structure counts as drawn in the frames that show it.
    """

    labels: np.ndarray
    grid: Grid
    frame_time_ms: float | None = None
    declared: np.ndarray | None = None
    propagated_frames: tuple[int, ...] = ()

    @classmethod
    def declaring(cls, labels: np.ndarray, grid: Grid, drawn: np.ndarray) -> "Segmentation":
        """From ``(frame, z, structure)`` flags that follow the array's own z axis."""
        return cls(labels, grid, declared=drawn[:, :: -1 if grid.standard_order().flips[0] else 1])

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def counts(self) -> np.ndarray:
        """Voxels per ``(frame, slice, label value)``, with slices in the standard order."""
        frames = self.grid.standard_order().apply(self.labels)
        counts = np.zeros((*frames.shape[:2], IGNORE + 1), dtype=np.int64)
        for count, frame in zip(counts, frames, strict=True):
            if frame.any():
                box = bounding_box(frame)
                heart = np.ascontiguousarray(frame[box])
                for label in range(1, IGNORE + 1):
                    count[box[0], label] = [np.count_nonzero(each) for each in heart == label]
        counts[..., BACKGROUND] = np.prod(frames.shape[2:]) - counts.sum(axis=-1)
        return counts

    @cached_property
    def drawn(self) -> np.ndarray:
        """Per ``(frame, slice, structure)``, whether absence means that it is not there."""
        shown = self.counts[..., list(STRUCTURES.values())] > 0
        sought = shown.any(axis=1, keepdims=True)
        if self.declared is not None:
            sought = self.declared & sought.any(axis=-1, keepdims=True)
        return (sought | shown) & self.counts[..., :IGNORE].any(axis=-1, keepdims=True)

    @property
    def labelled_frames(self) -> list[int]:
        return np.flatnonzero(self.drawn.any(axis=(1, 2))).tolist()

    @property
    def drawn_frames(self) -> list[int]:
        """The labelled frames that were not propagated."""
        return [frame for frame in self.labelled_frames if frame not in self.propagated_frames]

    def standard(self) -> "Segmentation":
        return self.on(self.grid.reordered(self.grid.standard_order()))

    def on(self, grid: Grid) -> "Segmentation":
        """These labels in the axis order of ``grid``, which must hold the same voxels."""
        if grid is self.grid:
            return self
        order = self.grid.order_matching(grid)
        if order is None:
            where = " at another position or angle" if str(self.grid) == str(grid) else ""
            raise InputError(f"the grids differ: {self.grid} against {grid}{where}.")
        declared = self.declared
        old, new = (g.reordered(g.standard_order()).steps_mm[0] for g in (self.grid, grid))
        if declared is not None and not np.allclose(old, new, atol=0.1):
            everywhere = np.all(declared, axis=1, keepdims=True)
            declared = declared[:, ::-1] if np.allclose(old, -new, atol=0.1) else everywhere
        return replace(self, labels=order.apply(self.labels), grid=grid, declared=declared)

    def matched_to(self, series: Series | Scan) -> "Segmentation":
        """These labels on a series' grid, refusing labels that belong to another image."""
        if len(self) != len(series):
            raise InputError(
                f"the labels have {len(self)} frame(s) and the image has {len(series)}."
            )
        return replace(self.on(series.grid), frame_time_ms=series.acquisition.frame_time_ms)
