"""The single images in a DICOM folder, zip or multi-frame file."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from io import BytesIO
from pathlib import Path
from textwrap import shorten
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels import pixel_array

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.io import limits
from nnunet_ext.imaging.io.dicom.files import dicom_files
from nnunet_ext.imaging.io.dicom.tags import Tags, lenient

_NOT_MAGNITUDE = {"P", "PHASE", "PHASE MAP", "VELOCITY", "R", "I", "REAL", "IMAGINARY"}
_MACROS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "CardiacSynchronizationSequence",
    "RespiratorySynchronizationSequence",
    "FrameContentSequence",
    "MRImageFrameTypeSequence",
    "MRTimingAndRelatedParametersSequence",
    "MREchoSequence",
    "MRImagingModifierSequence",
)
_SYNTAXES = {  # by whether the VR is implicit and the byte order little-endian
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


@dataclass(frozen=True, eq=False)
class Plane(Tags):
    """One 2D image. Coordinates are DICOM's LPS."""

    name: str
    dataset: pydicom.Dataset
    frame: int | None  # within a multi-frame file
    series: str  # tells series apart, whichever of number and UID an anonymiser has left
    series_number: int
    position_mm: np.ndarray
    row_direction: np.ndarray  # along a row, so that the column number rises
    column_direction: np.ndarray
    normal: np.ndarray
    spacing_mm: tuple[float, ...]  # between rows, between columns; empty if absent
    shape: tuple[int, int]
    trigger_ms: float | None
    ordered: bool = True  # whether a frame's place in its file may stand for its time
    original: "Plane | None" = None  # what this one is resampled from

    @property
    def thickness_mm(self) -> float | None:
        return abs(self.number("SpacingBetweenSlices", "SliceThickness") or 0) or None

    @property
    def temporal_index(self) -> float | None:
        return self.number("TemporalPositionIndex", "TemporalPositionIdentifier")

    @property
    def instance_number(self) -> float | None:
        if self.frame is None:
            return self.number("InstanceNumber")
        return self.frame if self.ordered else None

    @property
    def patient(self) -> str:
        return str(self.value("PatientID", "PatientName"))

    @cached_property
    def acquired(self) -> tuple[str, float]:
        """The date and time as text that sorts, and the acquisition's number."""
        clock = self.value("AcquisitionTime", "SeriesTime")
        when = f"{self.value('AcquisitionDate', 'SeriesDate') or ''}{clock}" if clock else None
        when = self.value("FrameAcquisitionDateTime") or when or self.value("AcquisitionDateTime")
        return str(when or ""), self.number("AcquisitionNumber") or 0

    @property
    def steps_mm(self) -> np.ndarray:
        """Rows: one step down the image, and one across."""
        if not self.spacing_mm or min(self.spacing_mm) <= 0:
            raise InputError("the images have no PixelSpacing, and volumes need one.")
        return np.array([self.column_direction, self.row_direction]) * np.c_[list(self.spacing_mm)]

    @property
    def centre_mm(self) -> np.ndarray:
        return self.position_mm + np.subtract(self.shape, 1) / 2 @ self.steps_mm

    def like(self, other: "Plane", position_mm: np.ndarray) -> "Plane":
        """This image on the matrix of ``other`` at ``position_mm``, as seen along the normal."""
        geometry = ("row_direction", "column_direction", "normal", "spacing_mm", "shape")
        taken = {name: getattr(other, name) for name in geometry}
        return replace(self, position_mm=position_mm, original=self, **taken)

    def indices_in_original(self) -> np.ndarray:
        """``(2, rows, columns)``: where each pixel lies in the image that it is resampled from."""
        source = self.original or self
        points = np.moveaxis(np.indices(self.shape), 0, -1) @ self.steps_mm + self.position_mm
        basis = np.vstack([source.steps_mm, self.normal])
        indices = (points - source.position_mm) @ np.linalg.inv(basis)
        return np.moveaxis(indices[..., :2], -1, 0).round(2)

    def pixels(self) -> np.ndarray:
        if self.original is not None:
            from scipy import ndimage

            where = self.indices_in_original()
            return ndimage.map_coordinates(self.original.pixels(), where, order=1, mode="nearest")
        try:
            with lenient():
                values = pixel_array(self.dataset, index=self.frame)
        except Exception as error:  # each decoder has errors of its own
            reason = shorten(str(error) or type(error).__name__, 120, placeholder=" ...")
            raise InputError(f"{self.name} is truncated or cannot be decoded ({reason}).") from None
        slope, intercept = self.number("RescaleSlope") or 1, self.number("RescaleIntercept") or 0
        if (slope, intercept) != (1, 0):
            values = values.astype(np.float32) * np.float32(slope) + np.float32(intercept)
        inverted = self.value("PhotometricInterpretation") == "MONOCHROME1"
        return -values.astype(np.float32) if inverted else values


def read_planes(source: Path) -> list[Plane]:
    """Every magnitude MR image below ``source``. Other files are passed over."""
    planes: list[Plane] = []
    with lenient():
        for name, file, marked in dicom_files(source):
            try:
                planes += _planes(name, _dataset(file))
            except InputError:
                raise
            except Exception:  # a damaged header can fail in any way
                if marked or name.lower().endswith(".dcm"):
                    raise InputError(f"{name} is a truncated or damaged DICOM file.") from None
    return planes


def _dataset(file: Path | BytesIO) -> pydicom.Dataset:
    """Pixels on disk stay there until they are needed. Those in memory are held only once."""
    if isinstance(file, Path):
        return pydicom.dcmread(file, defer_size=4096, force=True)
    with file:
        dataset = pydicom.dcmread(file, force=True)
    dataset.buffer = None
    return dataset


def _planes(name: str, dataset: pydicom.Dataset) -> list[Plane]:
    tags = Tags([dataset])
    shape = tags.value("Rows"), tags.value("Columns")
    is_mr = tags.value("Modality") in ("MR", None) or "MR Image" in _kind(tags)
    if not is_mr or shape[0] is None or tags.value("SamplesPerPixel") not in (1, None):
        return []
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = _SYNTAXES[dataset.original_encoding]  # type: ignore[index]
    count = int(tags.number("NumberOfFrames") or 1)
    limits.check_voxels([count, *shape])
    own = dataset.get("PerFrameFunctionalGroupsSequence") or []
    shared = _macros(dataset.get("SharedFunctionalGroupsSequence") or [])
    times = _frame_times_ms(tags, count) if count > 1 and not own else []
    ordered = bool(own) or tags.number("CardiacNumberOfImages") == count
    planes = []
    for index in range(count):
        places = Tags(
            [*_macros(own[index : index + 1]), *shared, dataset] if own or shared else [dataset]
        )
        if plane := _plane(name, dataset, index if count > 1 else None, places, shape):
            plain = count > 1 and not own  # its one trigger time is that of its first frame
            time = times[index] if times else None
            planes.append(replace(plane, trigger_ms=time, ordered=ordered) if plain else plane)
    return planes


def _kind(tags: Tags) -> str:
    return getattr(tags.value("SOPClassUID"), "name", "")


def _frame_times_ms(tags: Tags, count: int) -> list[float]:
    """The times of a multi-frame file's frames, if it has no functional groups to say."""
    if steps := tags.numbers("FrameTimeVector", count):
        return np.cumsum(steps).tolist()
    rate = tags.number("CineRate")
    step = tags.number("FrameTime") or (rate and 1000 / rate)
    return [index * step for index in range(count)] if step else []


def _macros(groups: Any) -> list[pydicom.Dataset]:
    return [item for group in groups for macro in _MACROS for item in group.get(macro) or []]


@lru_cache(maxsize=256)
def _directions(orientation: tuple[float, ...]) -> tuple[np.ndarray, ...] | None:
    """Along a row, along a column and the normal, at the right angles that rounding has bent."""
    row, column = given = np.reshape(orientation, (2, 3))
    if not np.allclose(given @ given.T, np.eye(2), atol=0.05):
        return None
    normal = np.cross(row, column)
    return tuple(each / np.linalg.norm(each) for each in (row, np.cross(normal, row), normal))


def _plane(
    name: str, dataset: pydicom.Dataset, frame: int | None, tags: Tags, shape: tuple[int, int]
) -> Plane | None:
    position = tags.numbers("ImagePositionPatient", 3)
    orientation = tags.numbers("ImageOrientationPatient", 6)
    directions = _directions(orientation) if orientation else None
    kinds = {*tags.words("FrameType", "ImageType")[2:], tags.value("ComplexImageComponent")}
    if not position or directions is None or kinds & _NOT_MAGNITUDE:
        return None  # a screen capture, say; a slice lost this way is reported as missing
    number = int(tags.number("SeriesNumber") or 0)
    return Plane(
        places=tags.places,
        name=name,
        dataset=dataset,
        frame=frame,
        series=f"{number} {tags.value('SeriesInstanceUID')}",
        series_number=number,
        position_mm=np.array(position),
        row_direction=directions[0],
        column_direction=directions[1],
        normal=directions[2],
        spacing_mm=tags.numbers("PixelSpacing", 2),
        shape=(int(shape[0]), int(shape[1])),
        trigger_ms=tags.number("TriggerTime", "NominalCardiacTriggerDelayTime"),
    )
