"""Reading any supported scan, and writing one as NIfTI."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from nibabel.spatialimages import SpatialImage

from nnunet_ext.errors import InputError, about
from nnunet_ext.files import require, visible
from nnunet_ext.imaging.breathing import one_bin
from nnunet_ext.imaging.io.axes import THIRD_AXIS_IS_TIME, plausible_frame_time_ms
from nnunet_ext.imaging.io.discovery import SeriesLike, series_numbers
from nnunet_ext.imaging.io.folders import image_files, open_folder
from nnunet_ext.imaging.io.folders import join_phases as join_phases
from nnunet_ext.imaging.io.formats import header_and_data, is_dicom_file, is_volume_file
from nnunet_ext.imaging.io.memory import open_in_memory
from nnunet_ext.imaging.io.nifti import write_nifti
from nnunet_ext.imaging.io.volume_files import open_volume_file
from nnunet_ext.imaging.series import Scan, Series


@runtime_checkable
class ItkImage(Protocol):
    """Stands for ``SimpleITK.Image``, which takes long to import."""

    def GetSpacing(self) -> Any: ...

    def GetDirection(self) -> Any: ...


type ScanLike = str | PathLike[str] | Scan | Series | np.ndarray | SpatialImage | ItkImage
STILL_CORRELATION = 0.75  # of two frames half a beat apart; slices that far apart have far less


def open_scan(
    path: ScanLike,
    *,
    series: SeriesLike = (),
    spacing_mm: Sequence[float] | None = None,
    frame_time_ms: float | None = None,
) -> Scan:
    """Open a DICOM study, an image file, a folder of them, or an image in memory.

    Args:
        series: the DICOM series that make up the stack, if the study has several.
        spacing_mm: for an array of ``(frame, z, y, x)`` or ``(z, y, x)``, the spacing along z, y
            and x. Two values mean one slice, ``(frame, y, x)``.
        frame_time_ms: the time between frames, in place of what the image says.
    """
    with _about(path):
        scan = open_voxels(path, series, spacing_mm=spacing_mm)
        _check_placeholder_spacing(scan)
        if frame_time_ms is None:
            return scan
        if isinstance(frame_time_ms, str) or not plausible_frame_time_ms(frame_time_ms, 1):
            raise InputError(f"frame_time_ms is {frame_time_ms!r}; expected 2 to 400 milliseconds.")
        frame_time_ms = float(frame_time_ms)  # NumPy's, as from a header, cannot be stored as JSON
        return replace(scan, acquisition=replace(scan.acquisition, frame_time_ms=frame_time_ms))


def _about(source: ScanLike) -> AbstractContextManager[None]:
    return about(source) if isinstance(source, str | PathLike) else nullcontext()


def _check_placeholder_spacing(scan: Scan) -> None:
    shape = scan.grid.shape
    if THIRD_AXIS_IS_TIME in scan.acquisition.concerns:
        first, middle = (scan.read(0, frame).ravel() for frame in (0, scan.frames // 2))
        if first.any() and middle.any() and np.corrcoef(first, middle)[0, 1] < STILL_CORRELATION:
            raise InputError(
                "the third axis has no true slice spacing, and its images are no cine of one "
                "slice. Write the true spacing into the header."
            )
    if np.allclose(scan.grid.spacing_mm, 1) and min(shape) < min(30, max(shape) / 3):
        raise InputError(
            f"the spacing is the placeholder of 1 x 1 x 1 mm, which would make the stack "
            f"{min(shape)} mm long. Write the true spacing into the header."
        )


def read_series(
    path: ScanLike,
    *,
    series: SeriesLike = (),
    respiratory_bin: int | None = None,
    spacing_mm: Sequence[float] | None = None,
    frame_time_ms: float | None = None,
) -> Series:
    """Load a scan. Of a 5D scan, the given respiratory bin, or else the end-expiratory one.

    The other keywords are those of ``open_scan``.
    """
    scan = open_scan(path, series=series, spacing_mm=spacing_mm, frame_time_ms=frame_time_ms)
    with _about(path):
        chosen = one_bin(scan, respiratory_bin)
        loaded = chosen.load()
    if scan.bins == 1:
        return loaded
    note = f"Took respiratory bin {chosen.respiratory_bin} of 0 to {scan.bins - 1}."
    return replace(loaded, acquisition=loaded.acquisition.noting(note))


def open_voxels(
    source: ScanLike, series: SeriesLike = (), *, spacing_mm: Sequence[float] | None = None
) -> Scan:
    """Open an image or labels, without the checks that only an image can pass."""
    if not isinstance(source, str | PathLike):
        scan = open_in_memory(source, spacing_mm)
    elif spacing_mm is not None:
        raise InputError("spacing_mm is for an array; a file has its own spacing.")
    else:
        scan = _open_path(require(Path(source)), series_numbers(series))
    scan.grid.check_spacing()
    return scan


def _open_path(path: Path, series: tuple[int, ...]) -> Scan:
    if is_volume_file(path) or (path.is_file() and header_and_data(path)):
        return open_volume_file(path)
    entries = visible(path) if path.is_dir() else [path]
    if any(p.is_dir() or p.suffix.lower() == ".zip" or is_dicom_file(p) for p in entries):
        from nnunet_ext.imaging.io.dicom import open_dicom

        if (scan := open_dicom(path, series)) is not None:
            return scan
    if path.is_dir() and (files := image_files(path)):
        return open_folder(files)
    raise InputError(
        "no MR images with a position found. Expected DICOM (a folder, a zip or a multi-frame "
        "file), NIfTI, NRRD, MetaImage, PAR with REC, or .hdr with .img."
    )


def write_series(path: Path | str, series: Series) -> None:
    write_nifti(
        Path(path),
        series.pixels,
        series.grid,
        frames=len(series),
        frame_time_ms=series.acquisition.frame_time_ms,
        annotations=series.acquisition.stored(),
    )
