"""Wall thickness and strain together, as the values and tables that a result holds."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.series import Segmentation
from nnunet_ext.measures.volumes import Function, cyclic_rate, known
from nnunet_ext.measures.wall import SEGMENTS, short_axis, wall_thickness_mm

if TYPE_CHECKING:
    from nnunet_ext.measures.strain import Strain

DIRECTIONS = ("circumferential", "radial", "longitudinal")
WALL_KEYS = ("wall_thickness_ed_mm", "wall_thickness_es_mm", "wall_thickening_percent")
STRAIN_KEYS = (
    "peak_{}_strain_percent",
    "peak_systolic_{}_strain_rate_per_s",
    "peak_diastolic_{}_strain_rate_per_s",
)


@dataclass(frozen=True)
class Regional:
    values: dict[str, float | None]
    segments: dict[str, np.ndarray]  # 16 values under each key of ``values``
    strain: "Strain | None"
    remarks: tuple[str, ...]

    def segment_rows(self) -> list[dict[str, Any]]:
        return [
            {"segment": index + 1, "name": name}
            | {key: each[index] for key, each in self.segments.items()}
            for index, name in enumerate(SEGMENTS)
        ]

    def strain_rows(self) -> list[dict[str, Any]]:
        if self.strain is None:
            return []
        return [
            {
                "frame": frame,
                "direction": direction,
                "segment": segment or "global",
                "strain_percent": value,
            }
            for direction, overall in self.strain.overall.items()
            for segment, curve in enumerate([overall, *self.strain.segmental[direction].T])
            for frame, value in enumerate(curve)
            if np.isfinite(value)
        ]


def measure_regional(
    pixels: np.ndarray, segmentation: Segmentation, function: Function, *, strain: bool
) -> Regional:
    """From images and labels in the standard axis order. What cannot be measured gets a remark."""
    keys = [*WALL_KEYS, *(key.format(d) for d in DIRECTIONS for key in STRAIN_KEYS if strain)]
    found: dict[str, Any] = {}  # the global value followed by the 16 segments'
    remarks, curves = [], None
    try:
        if function.ed_frame is None or function.es_frame is None:
            raise InputError("regional measures need ED and ES.")
        ends = [function.ed_frame, function.es_frame]
        if not strain:
            pixels, segmentation = (
                pixels[ends],
                replace(segmentation, labels=segmentation.labels[ends]),
            )
            ends = [0, 1]
        view = short_axis(pixels, segmentation, ends[0])
        remarks += [view.remark] if view.remark else []
        ed, es = (np.hstack(wall_thickness_mm(view, frame)) for frame in ends)
        found |= zip(WALL_KEYS, (ed, es, 100 * (es / ed - 1)), strict=True)
        if strain:
            from nnunet_ext.measures.strain import measure_strain, peak

            curves = measure_strain(view)
            step_ms = segmentation.frame_time_ms if function.values["heart_rate_bpm"] else None
            for direction, overall in curves.overall.items():
                both = np.c_[overall, curves.segmental[direction]]
                rate = cyclic_rate(both / 100, step_ms or np.nan)
                peaks = peak(both, direction), peak(rate, direction), -peak(-rate, direction)
                found |= zip((key.format(direction) for key in STRAIN_KEYS), peaks, strict=True)
    except InputError as error:
        remarks += [str(error)[0].upper() + str(error)[1:]] if strain else []
    values = {key: known(found[key][0]) if key in found else None for key in keys}
    segments = {key: each[1:] for key, each in found.items() if np.isfinite(each[1:]).any()}
    return Regional(values, segments, curves, tuple(remarks))
