"""The rigid turn from the scanner's axes to the heart's.

A reoriented image keeps its place in the patient: only its grid turns. Its z axis runs from apex
to base, x from the RV to the LV (so x-z planes are pseudo four-chamber views) and y from anterior
to inferior (so y-z planes are pseudo two-chamber views).
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.files import read_stored, write_json
from nnunet_ext.imaging.geometry import TYPICAL_APEX_RAS, Grid, bounding_box
from nnunet_ext.imaging.labels import LV, MYO, RV, VENTRICLES, LabelSet

MIN_VIEW_ANGLE_DEGREES = 45.0
HEART_MARGIN_MM = 15.0
MIN_VALVE_MM2 = 150.0
# For a heart smaller than an adult's, shares of its extent and of its volume to the power of 2/3
HEART_MARGIN_SHARE, MIN_VALVE_SHARE = 0.2, 0.04
MIN_RV_OFFSET_MM = 0.01
_TYPICAL_RV_TO_LV_RAS = np.array([-0.72, -0.69, 0.07])


def _axes(to_base: np.ndarray, to_lv: np.ndarray) -> np.ndarray:
    z = to_base / np.linalg.norm(to_base)
    x = to_lv - (to_lv @ z) * z
    x /= np.linalg.norm(x)
    return np.array([z, np.cross(z, x), x])


TYPICAL_AXES = _axes(-TYPICAL_APEX_RAS, _TYPICAL_RV_TO_LV_RAS)


def axes_along(to_base: np.ndarray, to_lv: np.ndarray | None = None) -> np.ndarray:
    """The axes with this z. Unless the way from the RV to the LV is given, x is near the usual."""
    if to_lv is None:
        to_lv = min(TYPICAL_AXES[:0:-1], key=lambda axis: abs(axis @ to_base) > 0.9)
    return _axes(to_base, to_lv)


def axes_from_cines(short_axis: Grid, four_chamber: Grid) -> np.ndarray:
    """The heart's z, y and x directions as rows, from the planes of two cines."""
    normals = []
    for grid in (short_axis, four_chamber):
        normal = np.cross(*grid.reordered(grid.standard_order()).directions[1:])
        normals.append(normal / np.linalg.norm(normal))
    across = np.cross(normals[0], normals[1])
    angle = np.degrees(np.arcsin(min(float(np.linalg.norm(across)), 1)))
    if angle < MIN_VIEW_ANGLE_DEGREES:
        raise InputError(
            f"the short-axis and four-chamber planes are {angle:.0f} degrees apart; "
            "expected about 90."
        )
    z, x = normals[0], across
    return _axes(z if z @ TYPICAL_AXES[0] >= 0 else -z, x if x @ TYPICAL_AXES[2] >= 0 else -x)


def axes_from_labels(labels: np.ndarray, grid: Grid) -> np.ndarray:
    """The heart's z, y and x directions as rows, from one ``(z, y, x)`` frame of labels."""
    from scipy import ndimage

    if not all((labels == label).any() for label in (LV, MYO, RV)):
        raise InputError("finding the heart's axes needs the LV, the myocardium and the RV.")
    box = bounding_box(VENTRICLES.is_structure(labels), 1)
    labels, grid = np.pad(labels[box], 1), grid.cropped(box)
    pool, wall, rv = (grid.to_patient(np.argwhere(labels == label)) for label in (LV, MYO, RV))
    left = np.vstack([pool, wall])
    # The wall is a cup: the long axis runs from the ventricle's middle through the cup's opening.
    outside = ~VENTRICLES.is_structure(labels)
    if labels.max() > RV:  # an atrium lies outside the cup, and a papillary muscle within
        parts, _ = ndimage.label(outside)
        outside = parts == parts[0, 0, 0]
    open_to, _ = ndimage.label(
        (labels == LV) & ndimage.binary_dilation(outside), np.ones((3, 3, 3))
    )
    size_mm2 = (len(left) * grid.voxel_ml * 1000) ** (2 / 3)
    least_mm2 = min(MIN_VALVE_MM2, MIN_VALVE_SHARE * size_mm2)
    valve = np.argwhere(open_to == np.bincount(open_to.ravel(), open_to.ravel() > 0).argmax())
    if open_to.any() and len(valve) * np.sort(grid.spacing_mm)[:2].prod() >= least_mm2:
        to_base = grid.to_patient(valve).mean(axis=0) - left.mean(axis=0)
    else:  # a closed wall: the direction of greatest extent, towards the blunt end
        to_base = np.linalg.eigh(np.cov(left.T))[1][:, -1]
        to_base *= -1 if (((left - left.mean(axis=0)) @ to_base) ** 3).mean() > 0 else 1
    to_lv = left.mean(axis=0) - rv.mean(axis=0)
    if np.linalg.norm(np.cross(to_base, to_lv)) <= MIN_RV_OFFSET_MM * np.linalg.norm(to_base):
        raise InputError("finding the heart's axes needs the RV beside the LV, not on its axis.")
    return _axes(to_base, to_lv)


@dataclass(frozen=True)
class Reorientation:
    """A scan's own grid and the one along the heart's axes."""

    native: Grid
    reoriented: Grid

    @classmethod
    def along(
        cls,
        axes: np.ndarray,
        native: Grid,
        heart: np.ndarray | None = None,
        *,
        cube: bool = False,
        label_set: LabelSet = VENTRICLES,
    ) -> "Reorientation":
        """An isotropic grid along ``axes`` that holds the whole scan.

        With ``cube`` it is a cube of the scan's size; given ``heart``, a frame of labels, such a
        cube round the heart.
        """
        voxel_mm = float(native.spacing_mm.min())
        side_mm = (native.spacing_mm * native.shape).max()
        if heart is None:
            points = native.corners_mm() @ axes.T
            size_mm = np.full(3, side_mm) if cube else np.ptp(points, axis=0) + voxel_mm
        else:
            points = native.to_patient(np.argwhere(label_set.is_structure(heart))) @ axes.T
            margin_mm = min(HEART_MARGIN_MM, HEART_MARGIN_SHARE * np.ptp(points, axis=0).max())
            size_mm = np.maximum(np.ptp(points, axis=0) + 2 * margin_mm, side_mm)
        centre = (points.min(axis=0) + points.max(axis=0)) / 2 @ axes
        shape = np.ceil(size_mm / voxel_mm - 1e-3).astype(int)
        return cls(native, Grid.centred(shape, axes * voxel_mm, centre))

    @property
    def axes(self) -> np.ndarray:
        return self.reoriented.directions

    def save(self, path: Path) -> None:
        grids = {"native": self.native, "reoriented": self.reoriented}
        content = {
            name: {"shape": g.shape[::-1], "affine": g.affine.tolist()} for name, g in grids.items()
        }
        write_json(path, {"format_version": 1, **content})

    @classmethod
    def load(cls, path: Path) -> "Reorientation":
        content = read_stored(path)
        try:
            grids = [content["native"], content["reoriented"]]
            return cls(
                *(Grid(tuple(g["shape"][::-1]), np.reshape(g["affine"], (4, 4))) for g in grids)
            )
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{path} is not a transform saved by 'nnunet-ext reorient'.") from None
