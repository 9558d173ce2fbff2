"""A scan over the cardiac cycle."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.geometry import Grid

MIN_STACK_SLICES = 4  # fewer cannot cover a ventricle
MIN_CINE_FRAMES = 5  # fewer frames are separate pictures, such as ED and ES


@dataclass(frozen=True)
class Concern:
    """Something that reading did or found which changes a number. The verdict lists each.

    ``slices`` count along the slice axis of the scan's own grid. Empty means all of them.
    """

    check: str
    reason: str
    slices: tuple[int, ...] = ()
    frames: tuple[int, ...] = ()
    fatal: bool = False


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
    dicom_bins: Any = field(default=None, repr=False)  # the same for each respiratory bin
    concerns: tuple[Concern, ...] = ()
    age_years: float | None = None
    sex: str | None = None  # F or M
    long_axes: tuple["Scan", ...] = field(default=(), repr=False, compare=False)  # of the study

    def noting(self, *notes: str) -> "Acquisition":
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes))))

    def doubting(self, *concerns: Concern) -> "Acquisition":
        """With more concerns, each of which is also a note."""
        noted = self.noting(*(concern.reason for concern in concerns))
        return replace(noted, concerns=tuple(dict.fromkeys((*self.concerns, *concerns))))

    def stored(self) -> dict[str, Any]:
        """What a copy of the image must keep to give the same numbers and the same verdict."""
        concerns = [asdict(concern) for concern in self.concerns]
        kept = {"stills": self.stills, "beat_ms": self.beat_ms, "concerns": concerns}
        return {key: value for key, value in kept.items() if value}

    @classmethod
    def restored(cls, frame_time_ms: float | None, stored: Mapping[str, Any]) -> "Acquisition":
        concerns = (
            Concern(c["check"], c["reason"], tuple(c["slices"]), tuple(c["frames"]), c["fatal"])
            for c in stored.get("concerns", ())
        )
        stills, beat_ms = bool(stored.get("stills")), stored.get("beat_ms")
        return cls(frame_time_ms, stills, beat_ms).doubting(*concerns)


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
class _Held:
    """Frames that were checked as they were loaded."""

    pixels: np.ndarray

    def __call__(self, respiratory_bin: int, frame: int) -> np.ndarray:
        return self.pixels[frame]


@dataclass(frozen=True, eq=False)
class Scan:
    """A scan that is open but not loaded: frames are read one at a time, by respiratory bin."""

    grid: Grid
    frames: int
    bins: int
    read: Callable[[int, int], np.ndarray]  # (bin, frame) -> (z, y, x)
    acquisition: Acquisition = Acquisition()
    annotations: Mapping[str, Any] = field(default_factory=dict)  # our header extension
    respiratory_bin: int | None = None  # which one this is a view of, if the file has several

    @classmethod
    def in_memory(cls, voxels: np.ndarray, grid: Grid, acquisition: Acquisition) -> "Scan":
        """From ``(frame, z, y, x)`` or ``(bin, frame, z, y, x)``."""
        binned = voxels if voxels.ndim == 5 else voxels[None]
        return cls(grid, binned.shape[1], len(binned), lambda b, t: binned[b, t], acquisition)

    def __len__(self) -> int:
        return self.frames

    def bin(self, index: int) -> "Scan":
        """A view of one respiratory bin, as a scan that has no other."""
        if not 0 <= index < self.bins:
            raise InputError(f"no respiratory bin {index}; expected 0 to {self.bins - 1}.")
        if self.bins == 1:
            return self
        planes = self.acquisition.dicom_bins
        return replace(
            self,
            bins=1,
            read=lambda _, frame: self.read(index, frame),
            acquisition=replace(self.acquisition, dicom=planes and planes[index], dicom_bins=None),
            respiratory_bin=index,
        )

    def images(self) -> Iterator[np.ndarray]:
        """Each frame of the first bin, refusing one that cannot be measured."""
        for frame in range(self.frames):
            volume = self.read(0, frame)
            if self.held_pixels is None:
                _check_image(volume, frame, self.grid)
            yield volume

    def load(self) -> Series:
        if (pixels := self.held_pixels) is None:
            for frame, volume in enumerate(self.images()):
                if pixels is None:
                    pixels = np.empty((self.frames, *volume.shape), volume.dtype)
                pixels[frame] = volume
        return Series(np.asarray(pixels), self.grid, self.acquisition)

    @property
    def held_pixels(self) -> np.ndarray | None:
        """All frames, if it is ``held``."""
        return self.read.pixels if isinstance(self.read, _Held) else None

    def held(self) -> "Scan":
        """The first bin, kept in memory so that loading it again costs nothing."""
        return replace(self, read=_Held(self.load().pixels))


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
