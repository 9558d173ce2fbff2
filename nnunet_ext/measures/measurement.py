"""Everything that is measured and judged of one segmentation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnunet_ext.hardware import release_memory
from nnunet_ext.imaging.geometry import bounding_box
from nnunet_ext.imaging.segmentation import Maker, Segmentation
from nnunet_ext.imaging.series import Acquisition, Series
from nnunet_ext.measures.anatomy import Anatomy, find_anatomy
from nnunet_ext.measures.checks.reading import Case
from nnunet_ext.measures.conventions import BUNDLED, conventions
from nnunet_ext.measures.doubt import Doubt
from nnunet_ext.measures.findings import FAIL, REVIEW, Finding, verdict_of
from nnunet_ext.measures.intervals import Intervals, intervals_of
from nnunet_ext.measures.phases import AUTOMATIC, Phases
from nnunet_ext.measures.quality import assess
from nnunet_ext.measures.regional import Regional, measure_regional
from nnunet_ext.measures.size import has_volume, heart_scale, pixel_mm2
from nnunet_ext.measures.volumes import Function, measure_function, slice_counts

SURROUNDINGS_MM = 50.0  # in an adult
UNCHECKED = Finding("unchecked", REVIEW, "The checks have not run.")

Rows = list[dict[str, Any]]


@dataclass(frozen=True, eq=False)
class Measurement:
    acquisition: Acquisition  # with the height and weight that were used
    case: Case
    regional: Regional
    findings: tuple[Finding, ...]
    conventions: tuple[str, ...]
    chosen: Phases

    @property
    def anatomy(self) -> Anatomy:
        return self.case.anatomy

    @property
    def function(self) -> Function:
        return self.case.function

    @property
    def intervals(self) -> Intervals:
        return self.case.intervals

    @property
    def values(self) -> dict[str, float | None]:
        return self.function.values | self.regional.values

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of ``metrics.json``, apart from where the result came from."""
        acquisition, remarks = self.acquisition, list(self.regional.remarks)
        label_set = self.anatomy.segmentation.label_set
        if self.function.areas_cm2:
            remarks.insert(0, "The scan has too few slices for volumes, so areas are given.")
        return {
            "quality": verdict_of(self.findings),
            "quality_findings": [finding.as_json() for finding in self.findings],
            **self.values,
            "intervals_90": self.intervals,
            **{f"{name}_frame": frame for name, frame in vars(self.function.phases).items()},
            "frames": len(self.anatomy.pixels),
            "frame_time_ms": acquisition.frame_time_ms,
            "scan_kind": self.anatomy.kind.value,
            "further_structures": {each.name: each.title for each in label_set.further},
            **{
                name: getattr(acquisition, name)
                for name in ("height_cm", "weight_kg", "age_years", "sex")
            },
            "notes": [*acquisition.notes, *remarks],
            "conventions": list(self.conventions),
        }

    @property
    def tables(self) -> dict[str, Rows]:
        """The rows of each table that has any, by file name."""
        tables = {
            "volumes.csv": self._curve_rows(self.function.curves_ml, "ml"),
            "areas.csv": self._curve_rows(self.function.areas_cm2, "cm2"),
            "slices.csv": self._slice_rows(),
            "segments.csv": self.regional.segment_rows(),
            "strain.csv": self.regional.strain_rows(),
        }
        return {name: rows for name, rows in tables.items() if rows}

    def _curve_rows(self, curves: dict[str, np.ndarray], unit: str) -> Rows:
        step_ms = self.acquisition.frame_time_ms
        return [
            {"frame": frame, "time_ms": step_ms and frame * step_ms}
            | {f"{name}_{unit}": size for name, size in zip(curves, sizes, strict=True)}
            for frame, sizes in enumerate(zip(*curves.values(), strict=True))
        ]

    def _slice_rows(self) -> Rows:
        labels, in_file = self.anatomy.segmentation, self.anatomy.file_slices
        unit, size = "ml", labels.grid.voxel_ml
        if not has_volume(labels):
            unit, size = "cm2", pixel_mm2(labels.grid) / 100
        sizes = {f"{name}_{unit}": each * size for name, each in slice_counts(labels).items()}
        return [
            {"frame": frame, "slice": int(in_file[z])}
            | {column: each[frame, z] for column, each in sizes.items()}
            for frame in labels.labelled_frames
            for z in np.argsort(in_file)
        ]


def surroundings(segmentation: Segmentation) -> tuple[slice, ...]:
    """The part of the images that measures and pictures need."""
    grid = segmentation.grid
    if grid.is_stack or not segmentation.shown.any():
        return tuple(slice(0, size) for size in grid.shape)
    margin = SURROUNDINGS_MM * heart_scale(segmentation) / grid.spacing_mm
    return bounding_box(np.any(segmentation.labels, axis=0), margin)


def measure(
    series: Series,
    segmentation: Segmentation,
    *,
    phases: Phases = AUTOMATIC,
    height_cm: float | None = None,
    weight_kg: float | None = None,
    strain: bool = False,
    regional: bool = True,
    checks: bool = True,
    doubt: Doubt | None = None,
    findings: Sequence[Finding] = (),
    bundled: bool = False,
) -> Measurement:
    """Measure and judge labels.

    Args:
        series: on the labels' grid, whole or cropped to their ``surroundings``.
        regional: whether to measure the wall and the diameters, on which no verdict depends.
        checks: whether to judge the labels, on which no number depends. If not, they never pass.
        doubt: what the model that made the labels said of them.
        findings: what is known to be wrong already.
        bundled: whether that model is ours, which knows short-axis views of humans only.
    """
    acquisition = replace(
        series.acquisition,
        height_cm=height_cm or series.acquisition.height_cm,
        weight_kg=weight_kg or series.acquisition.weight_kg,
    )
    function = measure_function(
        replace(segmentation, frame_time_ms=None) if series.stills else segmentation,
        phases=phases,
        height_cm=acquisition.height_cm,
        weight_kg=acquisition.weight_kg,
        beat_ms=acquisition.beat_ms,
    )
    whole = series.grid.shape == segmentation.grid.shape
    box = None if whole else surroundings(segmentation)
    anatomy = find_anatomy(series.pixels, segmentation, box, doubt.axes if doubt else None)
    case = Case(
        anatomy,
        function,
        predicted=doubt is not None or bool((segmentation.makers == Maker.MODEL).any()),
        stills=series.stills,
        whole_beat=not acquisition.beat_ms,
        chosen=None not in (phases.ed, phases.es),
        bundled=bundled,
        doubt=doubt,
        intervals=intervals_of(function, doubt),
    )
    reading = [
        Finding(each.check, FAIL if each.fatal else REVIEW, each.reason, each.slices, each.frames)
        for each in acquisition.concerns
    ]
    walls = measure_regional(anatomy, function, strain=strain) if regional else Regional({})
    release_memory(len(series))
    judged = assess(case, [*findings, *reading]) if checks else (UNCHECKED,)
    release_memory(len(series))
    return Measurement(
        acquisition,
        case,
        walls,
        judged,
        (*conventions(anatomy, function, phases), *[BUNDLED] * bundled),
        phases,
    )
