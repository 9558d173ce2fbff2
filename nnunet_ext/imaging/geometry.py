"""Where a scan's voxels lie in the patient."""

from dataclasses import dataclass, field
from itertools import permutations, product
from typing import Any

import numpy as np

from nnunet_ext.errors import InputError

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
SAME_PLACE_VOXELS = 0.1  # how far apart the corners of two equal grids may be
THICK_SLICE_RATIO = 1.8
SPACING_RANGE_MM = (0.02, 40.0)
TYPICAL_APEX_RAS = np.array([-0.64, 0.62, -0.45])  # left, anterior and inferior
# In the standard view, rows run towards the feet and columns towards the left and the back.
_DOWN_RAS, _ACROSS_RAS = np.array([0.0, -0.3, -1.0]), np.array([-1.0, -0.6, -0.01])


@dataclass(frozen=True)
class AxisOrder:
    """A permutation of the three spatial axes, followed by flips."""

    axes: tuple[int, ...] = (0, 1, 2)
    flips: tuple[bool, ...] = (False, False, False)

    def inverse(self) -> "AxisOrder":
        axes = tuple(self.axes.index(axis) for axis in range(3))
        return AxisOrder(axes, tuple(self.flips[axis] for axis in axes))

    def apply(self, array: np.ndarray) -> np.ndarray:
        """A view of an array whose last three axes are spatial."""
        lead = array.ndim - 3
        turned = array.transpose(*range(lead), *(lead + axis for axis in self.axes))
        return np.flip(turned, tuple(lead + axis for axis in range(3) if self.flips[axis]))


@dataclass(frozen=True, eq=False)
class Grid:
    """A block of voxels. Arrays are ``(z, y, x)``; the affine takes ``(x, y, z)`` to RAS.

    ``header`` is that of the NIfTI file read, so that what we write lies exactly on top of it.
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    header: Any = field(default=None, repr=False)

    @classmethod
    def from_steps(cls, shape: Any, steps_mm: np.ndarray, origin_mm: np.ndarray) -> "Grid":
        affine = np.eye(4)
        affine[:3, :3], affine[:3, 3] = steps_mm[::-1].T, origin_mm
        return cls(tuple(int(size) for size in shape), affine)

    @classmethod
    def centred(cls, shape: Any, steps_mm: np.ndarray, centre_mm: np.ndarray) -> "Grid":
        return cls.from_steps(shape, steps_mm, centre_mm - (np.array(shape) - 1) / 2 @ steps_mm)

    @property
    def steps_mm(self) -> np.ndarray:
        """Rows: the RAS vector of one step along z, y and x."""
        return self.affine[:3, :3].T[::-1]

    @property
    def spacing_mm(self) -> np.ndarray:
        return np.linalg.norm(self.steps_mm, axis=1)

    @property
    def directions(self) -> np.ndarray:
        return self.steps_mm / self.spacing_mm[:, None]

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.steps_mm))) / 1000

    @property
    def is_stack(self) -> bool:
        """Whether these are thick slices, as in a cine, and not a near-isotropic volume."""
        thick = self.spacing_mm.max() >= THICK_SLICE_RATIO * np.median(self.spacing_mm)
        return bool(thick) or self.shape.count(1) == 1

    @property
    def slice_axis(self) -> int:
        """Which of z, y and x runs through the slices."""
        if self.shape.count(1) == 1:
            return self.shape.index(1)
        return int(self.spacing_mm.argmax()) if self.is_stack else 0

    @property
    def is_oriented(self) -> bool:
        """Whether the affine says how the patient lay.

        Converters that do not know write the scanner's own axes, as in ACDC. No short-axis stack
        lies along them, and a volume that does has an origin.
        """
        if np.abs(self.directions).max(axis=1).min() < 1 - 1e-6:
            return True
        return not self.is_stack and bool(np.abs(self.corners_mm()).max(axis=1).min() > 1e-3)

    def squared(self) -> "Grid":
        """With the same slices and voxel volume, but right angles, which is all that ITK holds."""
        axes = [*(axis for axis in (2, 1, 0) if axis != self.slice_axis), self.slice_axis]
        units, parts = np.linalg.qr(self.steps_mm[axes].T)
        steps = np.empty((3, 3))
        steps[axes] = (units * np.diag(parts)).T
        return Grid.from_steps(self.shape, steps, self.affine[:3, 3])

    def _as_viewers_save_it(self) -> list["Grid"]:
        """This grid, and what is left of it after a viewer has dropped what it cannot hold."""
        forms = [self]
        if not np.allclose(self.directions @ self.directions.T, np.eye(3), atol=1e-5):
            left, _, right = np.linalg.svd(self.directions)  # the qform that nibabel derives
            turned = left @ right * self.spacing_mm[:, None]
            forms += [self.squared(), Grid.from_steps(self.shape, turned, self.affine[:3, 3])]
        if self.header is not None and not (self.header["sform_code"] or self.header["qform_code"]):
            forms.append(Grid(self.shape, LPS_TO_RAS @ self.affine))
        return forms

    def to_patient(self, zyx: Any) -> np.ndarray:
        return np.asarray(zyx) @ self.steps_mm + self.affine[:3, 3]

    def to_index(self, ras_mm: Any) -> np.ndarray:
        return (np.asarray(ras_mm) - self.affine[:3, 3]) @ np.linalg.inv(self.steps_mm)

    def corners_mm(self) -> np.ndarray:
        return self.to_patient(list(product(*[(0, size - 1) for size in self.shape])))

    def reordered(self, order: AxisOrder) -> "Grid":
        if order == AxisOrder():
            return self
        steps, shape = self.steps_mm[list(order.axes)], np.take(self.shape, order.axes)
        origin = self.affine[:3, 3] + (np.array(order.flips) * (shape - 1)) @ steps
        return Grid.from_steps(shape, steps * np.where(order.flips, -1, 1)[:, None], origin)

    def cropped(self, box: tuple[slice, ...]) -> "Grid":
        shape = [part.stop - part.start for part in box]
        return Grid.from_steps(shape, self.steps_mm, self.to_patient([part.start for part in box]))

    def resized(self, shape: Any) -> "Grid":
        """Another number of voxels over the same extent."""
        steps = self.steps_mm * np.divide(self.shape, shape)[:, None]
        return Grid.centred(shape, steps, self.to_patient((np.array(self.shape) - 1) / 2))

    def box_round(self, points_mm: np.ndarray, margin_mm: float = 0) -> tuple[slice, ...]:
        """The voxels round ``(n, 3)`` points; at least one, even if the points lie outside."""
        index, margin = self.to_index(points_mm), margin_mm / self.spacing_mm + 1
        low = np.clip(index.min(axis=0) - margin, 0, np.subtract(self.shape, 1)).astype(int)
        high = np.clip(index.max(axis=0) + margin + 1, low + 1, self.shape).astype(int)
        return tuple(map(slice, low.tolist(), high.tolist()))

    def standard_order(self) -> AxisOrder:
        """The order with slices first and the usual view in plane, however the file was saved."""
        through, units = self.slice_axis, self.directions
        others = [axis for axis in range(3) if axis != through]
        down, across = sorted(others, key=lambda axis: -abs(units[axis] @ _DOWN_RAS))
        flip_y, flip_x = bool(units[down] @ _DOWN_RAS < 0), bool(units[across] @ _ACROSS_RAS < 0)
        left_handed = bool(np.linalg.det(units[[across, down, through]]) < 0)
        return AxisOrder((through, down, across), (left_handed ^ flip_y ^ flip_x, flip_y, flip_x))

    def ras_order(self) -> AxisOrder:
        """The order in which x, y and z come closest to running right, anterior and superior."""
        cosines = self.directions[:, ::-1]
        axes = max(permutations(range(3)), key=lambda axes: np.abs(cosines[axes, range(3)]).sum())
        return AxisOrder(axes, tuple((cosines[axes, range(3)] < 0).tolist()))

    def order_matching(self, other: "Grid") -> AxisOrder | None:
        """The order that turns this grid into ``other``, if both are the same voxels."""
        if order := self._order_onto(other):
            return order
        pairs = product(self._as_viewers_save_it(), other._as_viewers_save_it())
        return next(filter(None, (one._order_onto(two) for one, two in pairs)), None)

    def _order_onto(self, other: "Grid") -> AxisOrder | None:
        for axes in permutations(range(3)):
            if tuple(np.take(self.shape, axes)) != other.shape:
                continue
            turned = (self.steps_mm[list(axes)] * other.steps_mm).sum(axis=1) < 0
            order = AxisOrder(axes, tuple(map(bool, turned)))
            candidate = self.reordered(order)
            offsets = other.to_index(candidate.corners_mm()) - other.to_index(other.corners_mm())
            same_size = np.isclose(candidate.spacing_mm, other.spacing_mm, rtol=0.01)
            same_size |= np.equal(other.shape, 1)  # tools differ on a single slice's thickness
            if same_size.all() and np.abs(offsets).max() <= SAME_PLACE_VOXELS:
                return order
        return None

    def check_spacing(self) -> None:
        smallest, largest = SPACING_RANGE_MM
        if not (np.isfinite(self.affine).all() and self.voxel_ml > 0):
            raise InputError("the header gives no usable voxel spacing, and volumes need one.")
        if self.spacing_mm.min() < smallest or self.spacing_mm.max() > largest:
            raise InputError(
                f"the voxel spacing is not that of a heart scan ({self}). Check its unit."
            )

    def __str__(self) -> str:
        sizes = " x ".join(map(str, self.shape[::-1]))
        return f"{sizes} voxels of {' x '.join(f'{mm:.3g}' for mm in self.spacing_mm[::-1])} mm"


def bounding_box(mask: np.ndarray, margin: Any = 0) -> tuple[slice, ...]:
    """The box round a mask that is not empty, widened by ``margin`` voxels within the array."""
    box = []
    for axis, extra in enumerate(np.broadcast_to(np.ceil(margin).astype(int), mask.ndim)):
        used = np.flatnonzero(mask.any(axis=tuple(a for a in range(mask.ndim) if a != axis)))
        box.append(
            slice(int(max(used[0] - extra, 0)), int(min(used[-1] + 1 + extra, mask.shape[axis])))
        )
    return tuple(box)
