"""The heart along its own axes, decided once for the verdict, the segments and the report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.geometry import AxisOrder, Grid, bounding_box
from nnunet_ext.imaging.heart_axes import TYPICAL_AXES, axes_from_labels
from nnunet_ext.imaging.labels import BACKGROUND, LV, MYO, RV
from nnunet_ext.imaging.segmentation import Segmentation
from nnunet_ext.measures.orientation import base_is_last
from nnunet_ext.measures.sections import Sections, bare_share, grown, in_runs, per_image
from nnunet_ext.measures.size import adult_sized, has_volume, heart_scale
from nnunet_ext.measures.volumes import main_slice, papillary_name

# Lengths are those in an adult; they shrink with the heart.
MARGIN_MM = 14.0
PLANE_DISTANCE_MM = 6.0  # between the short-axis planes cut from a volume
FINEST_PIXEL_MM = 1.0
THICKEST_RESLICED_MM = 7.0
OFF_AXIS_DEGREES, OFF_AXIS_ELONGATION = 20.0, 1.45
OPEN_RING_SHARE = 0.1  # of the pool's rim


class Kind(StrEnum):
    STACK = "stack"  # thick slices, judged as they were acquired
    VOLUME = "volume"  # fine enough to be cut along the heart's axes
    SLICE = "slice"  # too few slices for a volume
    LONG_AXIS = "long_axis"  # likewise, along the ventricle


@dataclass(frozen=True, eq=False)
class Planes:
    """Parallel cuts through the heart as ``(frame, z, y, x)``, with z from the apex to the base.

    ``labels`` holds only ``LV``, ``MYO`` and ``RV``: what lies within the pool or the wall counts
    as that. The grid is right-handed and enlarged to an adult's size.
    """

    pixels: np.ndarray
    labels: np.ndarray
    grid: Grid

    @cached_property
    def counts(self) -> np.ndarray:
        """Pixels per ``(frame, z, value)``."""
        return np.stack([per_image(self.labels == value) for value in range(RV + 1)], axis=-1)

    @cached_property
    def pool(self) -> Sections:
        return Sections.of(self.labels == LV, self.grid.spacing_mm[1:])

    @cached_property
    def bare(self) -> np.ndarray:
        """Per ``(frame, z)``, the share of the pool's rim that has no wall."""
        return in_runs(lambda few: bare_share(few == LV, few == MYO))(self.labels)

    def obliquity(self, frame: int) -> tuple[float, float]:
        """The LV's tilt against z in degrees, and its elongation in plane."""
        areas = self.counts[frame, :, LV]
        used = np.flatnonzero(areas > 0.3 * areas.max())
        if not used.size:
            return 0.0, 1.0
        elongation = float(np.median(self.pool.elongation[frame, used]))
        if len(used) < 3:
            return 0.0, elongation
        # The median of all pairs' slopes ignores a slice from another breath-hold.
        lower, upper = (used[each] for each in np.triu_indices(len(used), 1))
        shifts = self.pool.centre_mm[frame, upper] - self.pool.centre_mm[frame, lower]
        slope = np.median(shifts / ((upper - lower) * self.grid.spacing_mm[0])[:, None], axis=0)
        return float(np.degrees(np.arctan(np.hypot(*slope)))), elongation

    def is_off_axis(self, frame: int) -> bool:
        tilt, elongation = self.obliquity(frame)
        return tilt > OFF_AXIS_DEGREES or elongation > OFF_AXIS_ELONGATION


@dataclass(frozen=True, eq=False)
class Anatomy:
    """``pixels`` and ``segmentation`` are the scan's own, in the standard axis order."""

    kind: Kind
    scale: float
    pixels: np.ndarray
    segmentation: Segmentation
    file_slices: np.ndarray  # the index in the label file of each of its slices
    largest: int  # the frame with the fullest ventricle
    base_is_last: bool
    roles: np.ndarray  # per label value, whether it counts as LV, MYO, RV or nothing
    known_axes: np.ndarray | None = None  # along which a model cut the scan

    @cached_property
    def _box(self) -> tuple[slice, ...]:
        labels, grid = self.segmentation.labels, self.segmentation.grid
        seen = np.zeros(grid.shape[1:], bool)
        for frame in labels:
            seen |= self.segmentation.label_set.is_structure(frame).any(axis=0)
        margin = MARGIN_MM * self.scale / grid.spacing_mm[1:]
        return slice(0, grid.shape[0]), *bounding_box(seen if seen.any() else ~seen, margin)

    @property
    def _order(self) -> AxisOrder:
        return AxisOrder(flips=(not self.base_is_last, False, not self.base_is_last))

    def _cropped(self, frames: np.ndarray) -> np.ndarray:
        return self._order.apply(frames[:, *self._box])

    @property
    def slice_pixels(self) -> np.ndarray:
        return self._cropped(self.pixels)

    @cached_property
    def slices(self) -> Planes:
        """The scan's own slices, all of them, cropped in plane."""
        grid = self.segmentation.grid.cropped(self._box).reordered(self._order)
        labels = self.roles[self._cropped(self.segmentation.labels)]
        return Planes(self.slice_pixels, labels, adult_sized(grid, self.scale))

    @cached_property
    def planes(self) -> Planes:
        """The short axis: the slices themselves, or cuts through a volume."""
        if self.kind != Kind.VOLUME:
            return self.slices
        pixels, labels = self.short_axis_cuts
        return Planes(pixels, self.roles[labels], adult_sized(self.short_axis_grid, self.scale))

    @cached_property
    def axes(self) -> np.ndarray:
        """Rows, in RAS: apex to base, anterior to inferior, RV to LV."""
        if self.known_axes is not None:
            return self.known_axes
        labels = self.roles[self.segmentation.labels[self.largest]]
        return _heart_axes(labels, adult_sized(self.segmentation.grid, self.scale))

    @cached_property
    def ventricles_mm(self) -> np.ndarray:
        """The corners ``(2, 3)``, along ``axes``, of the box round the ventricles of all frames."""
        labels, grid = self.segmentation.labels, self.segmentation.grid
        seen = np.zeros(grid.shape, bool)
        for frame in labels:
            seen |= (frame > BACKGROUND) & (frame <= RV)
        if not seen.any():
            seen |= self.segmentation.label_set.is_structure(labels).any(axis=0)
        points = grid.to_patient(np.argwhere(seen)) @ self.axes.T
        return np.array([points.min(axis=0), points.max(axis=0)])

    @property
    def pixel_mm(self) -> float:
        return max(float(self.segmentation.grid.spacing_mm.min()), FINEST_PIXEL_MM * self.scale)

    def grid_along_axes(self, slice_mm: float, margin_mm: float) -> Grid:
        steps_mm = np.array([slice_mm, self.pixel_mm, self.pixel_mm])
        size_mm = np.ptp(self.ventricles_mm, axis=0) + 2 * margin_mm * self.scale
        centre_mm = self.ventricles_mm.mean(axis=0) @ self.axes
        return Grid.centred(np.ceil(size_mm / steps_mm), self.axes * steps_mm[:, None], centre_mm)

    @cached_property
    def short_axis_grid(self) -> Grid:
        return self.grid_along_axes(PLANE_DISTANCE_MM * self.scale, MARGIN_MM)

    @cached_property
    def short_axis_cuts(self) -> tuple[np.ndarray, np.ndarray]:
        return self.cut_pixels(self.short_axis_grid), self.cut_labels(self.short_axis_grid)

    def cut_pixels(self, grid: Grid) -> np.ndarray:
        from nnunet_ext.imaging.resampling import resample_image

        return np.stack(
            [resample_image(each, self.segmentation.grid, grid) for each in self.pixels]
        )

    def cut_labels(self, grid: Grid, frames: list[int] | slice = slice(None)) -> np.ndarray:
        from nnunet_ext.imaging.resampling import resample_labels

        source = self.segmentation
        return np.stack(
            [resample_labels(each, source.grid, grid) for each in source.labels[frames]]
        )

    @cached_property
    def further_in_planes(self) -> np.ndarray:
        """Where the ``planes`` hold a further structure, or voxels that nobody has labelled."""
        is_cut = self.kind == Kind.VOLUME
        labels = self.short_axis_cuts[1] if is_cut else self._cropped(self.segmentation.labels)
        return labels > RV if labels.max() > RV else np.broadcast_to(False, labels.shape)

    def from_apex(self, per_slice: np.ndarray) -> np.ndarray:
        """A ``(frame, slice, ...)`` array of the standard order in that of ``slices``."""
        return per_slice[:, :: 1 if self.base_is_last else -1]

    def cut_numbers(self, z: Sequence[int]) -> list[int]:
        """The report numbers a volume's ``planes`` from the base."""
        return sorted({self.short_axis_grid.shape[0] - 1 - int(each) for each in z})

    def in_file(self, z: np.ndarray) -> tuple[int, ...]:
        """The label file's indices of these ``slices``."""
        return tuple(sorted(self.file_slices[:: 1 if self.base_is_last else -1][z].tolist()))

    def planes_in_file(self, z: np.ndarray) -> tuple[int, ...]:
        """The label file's slices in which these ``planes`` cut the heart."""
        if self.kind != Kind.VOLUME:
            return self.in_file(z)
        heart = self.planes.labels.max(axis=0) > 0
        seen = heart & np.isin(np.arange(len(heart)), z)[:, None, None]
        if not seen.any():  # an empty plane: where the heart would be
            seen[z] = heart.any(axis=0)
        points = self.short_axis_grid.to_patient(np.argwhere(seen))
        own = np.rint(self.segmentation.grid.to_index(points)[:, 0]).astype(int)
        return tuple(np.unique(self.file_slices[own.clip(0, len(self.file_slices) - 1)]).tolist())


def find_anatomy(
    pixels: np.ndarray,
    segmentation: Segmentation,
    box: tuple[slice, ...] | None = None,
    axes: np.ndarray | None = None,
) -> Anatomy:
    """From labels on the file's grid, and the pixels of the whole grid or of a ``box`` of it."""
    order, scale = segmentation.grid.standard_order(), heart_scale(segmentation)
    counts, solid = segmentation.counts.sum(axis=1), has_volume(segmentation)
    sizes = counts[:, LV] if counts[:, LV].any() else counts[:, 1:-1].sum(axis=1)
    largest, file_slices = int(sizes.argmax()), np.arange(segmentation.slices)
    if box:
        file_slices = file_slices[box[order.axes[0]]]
        segmentation = segmentation.resampled(
            segmentation.labels[:, *box], segmentation.grid.cropped(box)
        )
    standard = segmentation.standard()
    anatomy = Anatomy(
        Kind.STACK if solid else Kind.SLICE,
        scale,
        order.apply(pixels),
        standard,
        file_slices[:: -1 if order.flips[0] else 1],
        largest,
        base_is_last(segmentation),
        _roles(standard, largest),
        axes,
    )
    if not solid:
        return replace(anatomy, kind=Kind.LONG_AXIS) if _is_long_axis(anatomy) else anatomy
    return replace(anatomy, kind=Kind.VOLUME) if sizes.any() and _can_be_cut(anatomy) else anatomy


def _can_be_cut(anatomy: Anatomy) -> bool:
    """An isotropic scan, or thin slices that cross the whole heart askew, as axial ones do."""
    labels = anatomy.segmentation
    if not labels.grid.is_stack or anatomy.known_axes is not None:
        return True
    thin = labels.grid.spacing_mm[0] <= THICKEST_RESLICED_MM * min(1, 1.5 * anatomy.scale)
    enclosed = not labels.counts[anatomy.largest, [0, -1], LV].any()
    return thin and enclosed and anatomy.slices.is_off_axis(anatomy.largest)


def _is_long_axis(anatomy: Anatomy) -> bool:
    """A long ventricle, or a fairly long one whose wall is open at the valve."""
    z = main_slice(anatomy.segmentation)
    at = anatomy.largest, z if anatomy.base_is_last else -1 - z
    planes = anatomy.slices
    is_open = planes.counts[at][MYO] > 0 and planes.bare[at] > OPEN_RING_SHARE
    return bool(planes.pool.elongation[at] > (1.2 if is_open else OFF_AXIS_ELONGATION))


def _roles(segmentation: Segmentation, frame: int) -> np.ndarray:
    """Further structures count as pool or wall where they lie in it, as a scar does."""
    roles = np.zeros(segmentation.ignore + 1, np.uint8)
    roles[: RV + 1] = range(RV + 1)
    for each in segmentation.label_set.further:
        sizes = segmentation.counts[..., each.value].sum(axis=1)
        if not sizes.any():
            continue
        labels = segmentation.labels[frame if sizes[frame] else sizes.argmax()]
        labels = labels[bounding_box(labels == each.value, (0, 1, 1))]
        rim = labels[grown(labels == each.value) & (labels != each.value)]
        pool, wall, right = np.bincount(rim, minlength=RV + 1)[LV : RV + 1] / max(rim.size, 1)
        if each.name == papillary_name(segmentation.label_set) or pool > 0.7:
            roles[each.value] = LV
        elif right > 0.7:
            roles[each.value] = RV
        elif wall > 0.65 or (pool > 0.2 and wall > 0.08 and pool + wall > 0.45):
            roles[each.value] = MYO
    return roles


def _heart_axes(labels: np.ndarray, grid: Grid) -> np.ndarray:
    """From all three structures; with fewer, from a ventricle's greatest extent."""
    try:
        return axes_from_labels(labels, grid)
    except InputError:
        left, right = np.isin(labels, (LV, MYO)), labels == RV
    points, beside = (grid.to_patient(np.argwhere(each)) for each in (left, right))
    points = points if len(points) else beside
    if len(points) < 4:
        return TYPICAL_AXES
    z = np.linalg.eigh(np.cov(points.T))[1][:, -1]
    z *= np.copysign(1, z @ TYPICAL_AXES[0])
    to_lv = points.mean(axis=0) - beside.mean(axis=0) if len(beside) else np.zeros(3)
    y = next(y for y in np.cross(z, [to_lv, *TYPICAL_AXES[::-1]]) if np.linalg.norm(y) > 0.1)
    y /= np.linalg.norm(y)
    return np.array([z, y, np.cross(y, z)])
