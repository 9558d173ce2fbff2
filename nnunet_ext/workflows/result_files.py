"""The names of a result's files, and the writing of them."""

import hashlib
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.files import walk, write_json
from nnunet_ext.imaging.io.label_files import write_segmentation
from nnunet_ext.imaging.io.label_record import record_path
from nnunet_ext.imaging.io.nifti import write_nifti
from nnunet_ext.imaging.io.sequences import write_sequence
from nnunet_ext.imaging.labels import LV
from nnunet_ext.imaging.segmentation import Segmentation
from nnunet_ext.imaging.series import Scan, Series
from nnunet_ext.measures.measurement import surroundings
from nnunet_ext.measures.size import heart_scale
from nnunet_ext.tables import write_rows
from nnunet_ext.workflows.analysis import Analysis
from nnunet_ext.workflows.basis import Basis

METRICS, REPORT, BINS = "metrics.json", "report.html", "respiratory_bins.csv"
IMAGE, SEGMENTATION, UNCORRECTED = "image.nii.gz", "segmentation.nii.gz", "uncorrected.nii.gz"
LABEL_RECORD = record_path(SEGMENTATION).name
LABEL_FILES = (SEGMENTATION, LABEL_RECORD, UNCORRECTED)
VIEWER_FILES = ("labels_itksnap.txt", "labels_slicer.ctbl")
SLICER_IMAGE, SLICER_LABELS = "image.seq.nrrd", "segmentation.seq.nrrd"
SLICER_SAVES = ("segmentation.*nrrd", "segmentation.*mrb")
LONG_AXES = tuple(f"long_axis_{number}.nii.gz" for number in (1, 2, 3))
LONG_AXIS_REACH_MM = 50.0  # from the middle of an adult's LV
_TABLES = ("volumes.csv", "areas.csv", "slices.csv", "segments.csv")
_EXTRAS = {
    "strain": ("strain.csv",),
    "movie": ("movie.gif",),
    "slicer": (SLICER_IMAGE, SLICER_LABELS),
    "meshes": ("meshes/*.vtp", "meshes/heart.pvd"),
    "dicom_seg": ("dicom/segmentation_*.dcm", "dicom/measurements.dcm"),
}
_FINGERPRINT_STEP = 4


def planned_files(folder: Path, basis: Basis) -> list[str]:
    """The names that a result may take; of the numbered ones, those that are there."""
    patterns = [pattern for key in _EXTRAS if basis.settings.get(key) for pattern in _EXTRAS[key]]
    extras = [file.relative_to(folder).as_posix() for p in patterns for file in folder.glob(p)]
    bins = [BINS] * (basis.respiratory_bin is not None)
    return [IMAGE, *LABEL_FILES, *VIEWER_FILES, *_TABLES, *bins, *extras, REPORT, METRICS]


def _fingerprinted(scan: Scan, total: Any) -> Iterator[np.ndarray]:
    order = scan.grid.standard_order()
    for volume in scan.images():
        sample = order.apply(volume)[:, ::_FINGERPRINT_STEP, ::_FINGERPRINT_STEP]
        total.update(np.ascontiguousarray(sample, np.float32).data)
        yield volume


def fingerprint(scan: Scan) -> str:
    """The same for the same image, whatever the format, the data type and the order of its axes."""
    total = hashlib.sha256()
    for _ in _fingerprinted(scan, total):
        pass
    return total.hexdigest()


def near_heart(
    scan: Scan, segmentation: Segmentation, copy: Path | None = None
) -> tuple[Series, str]:
    """What measures need of the image, and its fingerprint. One pass also writes a ``copy``."""
    box, total = surroundings(segmentation), hashlib.sha256()
    kept: list[np.ndarray] = []

    def frames() -> Iterator[np.ndarray]:
        for volume in _fingerprinted(scan, total):
            if scan.held_pixels is None:
                kept.append(volume[box].copy())
            yield volume

    acquisition, volumes = scan.acquisition, frames()
    if copy:
        write_nifti(
            copy,
            volumes,
            scan.grid,
            frames=scan.frames,
            frame_time_ms=acquisition.frame_time_ms,
            annotations=acquisition.stored(),
        )
    for _ in volumes:
        pass
    pixels = np.stack(kept) if scan.held_pixels is None else scan.held_pixels[:, *box]
    return Series(pixels, scan.grid.cropped(box), acquisition), total.hexdigest()


def write_long_axes(folder: Path, views: Sequence[Scan], segmentation: Segmentation) -> None:
    """Copy the study's long-axis cines that pass nearest to the middle of the LV, for review."""
    if not (views and segmentation.counts[..., LV].any()):
        return
    fullest = segmentation.labels[segmentation.counts[..., LV].sum(axis=1).argmax()]
    middle_mm = segmentation.grid.to_patient(np.argwhere(fullest == LV).mean(axis=0))

    def away_mm(view: Scan) -> float:
        return abs(view.grid.to_index(middle_mm)[0]) * view.grid.spacing_mm[0]

    taken: list[Scan] = []
    for view in sorted(views, key=away_mm):
        turned = (abs(view.grid.directions[0] @ each.grid.directions[0]) < 0.97 for each in taken)
        if away_mm(view) < LONG_AXIS_REACH_MM * heart_scale(segmentation) and all(turned):
            taken.append(view)
    for name, view in zip(LONG_AXES, taken, strict=False):
        with suppress(InputError):  # no number depends on it
            write_nifti(folder / name, view.images(), view.grid, frames=view.frames)


def write_labels(folder: Path, segmentation: Segmentation) -> None:
    write_segmentation(folder / SEGMENTATION, segmentation)
    shutil.copyfile(folder / SEGMENTATION, folder / UNCORRECTED)


def write_sequences(folder: Path, scan: Scan, segmentation: Segmentation) -> None:
    grid, step_ms = scan.grid, scan.acquisition.frame_time_ms
    write_sequence(folder / SLICER_IMAGE, scan.images(), grid, frame_time_ms=step_ms)
    write_sequence(
        folder / SLICER_LABELS, segmentation.labels, grid, frame_time_ms=step_ms, labels=True
    )


def write_numbers(folder: Path, analysis: Analysis, basis: Basis, dicom: Any) -> None:
    """The tables, the report and the extras. ``dicom`` is the acquisition's."""
    from nnunet_ext.reporting.report import write_visuals
    from nnunet_ext.reporting.viewer_labels import write_viewer_labels

    measurement, settings = analysis.measurement, basis.settings
    write_viewer_labels(folder, analysis.segmentation.label_set)
    for name, rows in (measurement.tables | _bins(analysis, basis)).items():
        write_rows(folder / name, list(dict.fromkeys(key for row in rows for key in row)), rows)
    if settings["dicom_seg"]:
        from nnunet_ext.reporting.dicom_export import write_dicom

        write_dicom(folder / "dicom", analysis.segmentation, dicom, analysis)
    write_visuals(
        folder,
        measurement,
        analysis,
        movie=settings["movie"],
        meshes=settings["meshes"],
        identity=basis.acquisition.get("identity") or None,
        subject=basis.subject,
        index=basis.subject and "../index.html",
    )


def _bins(analysis: Analysis, basis: Basis) -> dict[str, list[dict[str, Any]]]:
    own = {"bin": basis.respiratory_bin} | analysis.measurement.function.values
    rows = sorted([own, *basis.origin.other_bins], key=lambda row: row["bin"])
    return {BINS: rows} if basis.origin.other_bins else {}


def write_metrics(folder: Path, metrics: Mapping[str, Any], kept: list[str]) -> dict[str, Any]:
    written = (file.relative_to(folder).as_posix() for file in walk(folder))
    content = {**metrics, "files": sorted({*written, *kept, METRICS})}
    write_json(folder / METRICS, content)
    return content
