"""Reading and writing label files. What a file's values mean is settled here."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_ext.errors import InputError, about
from nnunet_ext.files import read_if_ours, read_json, require, visible
from nnunet_ext.imaging.io import segments
from nnunet_ext.imaging.io.formats import is_volume_file, stem
from nnunet_ext.imaging.io.label_discovery import is_label_format, label_files_among, phase_of
from nnunet_ext.imaging.io.label_phases import Part, joined, placed_in
from nnunet_ext.imaging.io.label_record import Record, declared_from
from nnunet_ext.imaging.io.nifti import write_nifti
from nnunet_ext.imaging.io.scans import ScanLike, open_voxels
from nnunet_ext.imaging.label_maps import (
    OUR_ORDER,
    LabelMap,
    LabelMapLike,
    UndeclaredError,
    whole_values,
)
from nnunet_ext.imaging.labels import VENTRICLES
from nnunet_ext.imaging.segmentation import Segmentation, sealed
from nnunet_ext.imaging.series import Acquisition, Scan, Series

COPY_SHARE = 0.5  # of the labelled slices, unchanged, for a file to count as a copy of ours
_DATASET_FOLDERS = ("labelsTr", "labelsTs", "gt_segmentations")
_LEVELS_BELOW_DATASET = dict.fromkeys((*_DATASET_FOLDERS, "postprocessed"), 1) | {"validation": 2}

type LabelSource = ScanLike | Segmentation | Sequence[Path]
"""A file, a folder, the files of single phases, or labels in memory."""


@dataclass(frozen=True)
class _Read:
    """A whole file's labels, or else those of single phases."""

    whole: Segmentation | None = None
    parts: Sequence[Part] = ()
    label_map: LabelMap = OUR_ORDER
    changed: np.ndarray | None = None

    def joined(self) -> Segmentation:
        return joined(self.parts) if self.whole is None else self.whole


def read_segmentation(
    path: LabelSource, label_map: LabelMapLike | None = None, *, respiratory_bin: int | None = None
) -> Segmentation:
    """Load labels. Their values mean what ``label_map`` says, or else what the file says."""
    with _about(path):
        return _read(path, label_map, respiratory_bin, None).joined()


def read_labels_for(
    scan: Scan | Series,
    path: LabelSource,
    label_map: LabelMapLike | None = None,
    *,
    respiratory_bin: int | None = None,
    ed: int | None = None,
    es: int | None = None,
    any_grid: bool = False,
) -> Segmentation:
    """Load a scan's labels onto its grid and frames. They may be cropped, or of only some phases.

    ``ed`` and ``es`` are the frames of labels that do not tell their own. With ``any_grid``,
    labels that were drawn on another grid stay on it.
    """
    if respiratory_bin is None and isinstance(scan, Scan):
        respiratory_bin = scan.respiratory_bin
    with _about(path):
        read = _read(path, label_map, respiratory_bin, scan)
        whole, parts = read.whole, read.parts
        if whole is not None and len(whole) < len(scan):
            parts = _single_phases(whole, Path(path) if isinstance(path, PathLike | str) else None)
        if whole is None or parts:
            whole = placed_in(scan, parts, ed, es)
        return whole if any_grid and len(whole) == len(scan) else whole.matched_to(scan)


def _single_phases(labels: Segmentation, path: Path | None) -> list[Part]:
    phases = [labels.of_frames([frame]) for frame in range(len(labels))]
    if path and path.suffix.lower() == ".nrrd":
        from nnunet_ext.imaging.io.slicer_labels import sequence_places

        # Frames 0, 1, ... are what a writer counts when it knows no better.
        places = sequence_places(path)
        if len(places) == len(phases) and places != [(n, None) for n in range(len(places))]:
            return [Part(each, None, *place) for each, place in zip(phases, places, strict=True)]
    return [Part(each, path if len(phases) == 1 else None) for each in phases]


def read_stored_labels(
    path: Path | str, label_map: LabelMap | None = None
) -> tuple[Segmentation, LabelMap]:
    """A file's labels, and the map whose ``encode`` gives back the values that it stores.

    This is for nnU-Net, which checks values itself and keeps some files far from their dataset.
    """
    with about(path):
        try:
            read = _read(path, label_map, None, None)
        except UndeclaredError:
            if label_map:
                raise
            scan = open_voxels(path)
            highest = max(int(scan.read(0, frame).max()) for frame in range(scan.frames))
            numbered = LabelMap((f"value {each}", each) for each in range(1, highest + 1))
            read = _read_voxels(scan, None, numbered, None)
        return read.joined(), read.label_map


def changed_since_written(path: Path | str) -> np.ndarray | None:
    """Per ``(frame, slice)``, whether a file's labels differ from those that we wrote there.

    None if it has no record, or one for another grid.
    """
    with about(path):
        return _read(path, None, None, None).changed


def names_its_structures(path: Path) -> bool:
    """Whether labels can say what they show by themselves, as a plain NIfTI file cannot."""
    if path.is_dir() and (files := list(filter(is_label_format, visible(path)))):
        return all(map(names_its_structures, label_files_among(files) or files))
    return not is_volume_file(path) or _has_segments(path) or _dataset_map(path) is not None


def _about(source: LabelSource) -> AbstractContextManager[None]:
    return about(source) if isinstance(source, PathLike | str) else nullcontext()


def _read(
    source: LabelSource,
    declared: LabelMapLike | None,
    respiratory_bin: int | None,
    scan: Scan | Series | None,
) -> _Read:
    given = LabelMap.of(declared) if declared else None
    if isinstance(source, Segmentation):
        if given:
            raise InputError("a Segmentation has its own structures, and takes no label map.")
        return _Read(source)
    if isinstance(source, list | tuple):
        return _read_files(list(map(Path, source)), given, respiratory_bin)
    if not isinstance(source, PathLike | str):
        return _read_voxels(_in_memory(source, scan), None, given, respiratory_bin)
    path = require(Path(source))
    if is_label_format(path):
        return _read_file(path, given, respiratory_bin)
    entries = list(filter(is_label_format, visible(path))) if path.is_dir() else []
    if files := label_files_among(entries):
        return _read_files(files, given, respiratory_bin)
    if entries and all(map(_has_segments, entries)):
        raise InputError(
            f"the folder holds several label files ({entries[0].name}, {entries[1].name}) that are "
            "not phases of one scan. Name the file to read, or name them as in NAME_frame01."
        )
    if entries:
        return _read_voxels(open_voxels(path), path, given, respiratory_bin)
    return _read_dicom(path, given, scan)


def _in_memory(source: Any, scan: Scan | Series | None) -> Scan:
    """An array takes its scan's grid."""
    if not isinstance(source, np.ndarray) or scan is None:
        return open_voxels(source)
    shape = scan.grid.shape
    spatial = shape[1:] if shape[0] == 1 and source.shape[-3:] != shape else shape
    if source.shape[-len(spatial) :] != spatial or source.ndim > len(spatial) + 1:
        raise InputError(f"the labels' shape is {source.shape}; expected {(len(scan), *shape)}.")
    return Scan.in_memory(source.reshape(-1, *shape), scan.grid, Acquisition())


def _read_files(
    files: Sequence[Path], given: LabelMap | None, respiratory_bin: int | None
) -> _Read:
    """Each phase is read by itself: the same structure may have another value in the next."""
    parts = []
    for file in sorted(files, key=lambda file: (isinstance(p := phase_of(file), str), p or 0)):
        with about(file.name):
            read = _read_file(require(file), given, respiratory_bin)
            if len(files) == 1 and phase_of(file) is None:
                return read
            if len(labels := read.joined()) > 1:
                raise InputError(f"it is named like one phase, and has {len(labels)} frames.")
            parts.append(Part(labels, file))
    return _Read(parts=parts)


def _has_segments(path: Path) -> bool:
    if path.suffix.lower() not in (".nrrd", ".nhdr"):
        return path.suffix.lower() == ".mrb"
    from nnunet_ext.imaging.io.slicer_labels import has_segments

    return has_segments(path)


def _read_file(path: Path, given: LabelMap | None, respiratory_bin: int | None) -> _Read:
    if not is_label_format(path):
        return _read_dicom(path, given, None)
    if not _has_segments(path):
        return _read_voxels(open_voxels(path), path, given, respiratory_bin)
    from nnunet_ext.imaging.io.slicer_labels import read_bundle, read_segments

    own = Record.beside(path)
    usual = own.label_map if own else OUR_ORDER
    items = read_bundle(path) if path.suffix.lower() == ".mrb" else read_segments(path)
    parts = [
        Part(segments.merged(item.segments, item.grid, given, usual), None, *item.place)
        for item in items
    ]
    labels = joined(parts)

    def stored(record: Record) -> Segmentation:
        """The labels with the values that the record's own file had."""
        values = {name: value for value, name in record.label_map.names.items()}
        table = np.zeros(labels.ignore + 1, np.uint8)
        for name, value in {**labels.label_set.values, "ignore": labels.ignore}.items():
            table[value] = values.get(name, 255)
        return replace(labels, labels=sealed(table[labels.labels]))

    record, changed = _record(path, own, stored)
    if record is not None:
        return _Read(record.applied_to(labels, changed), changed=changed)
    return _Read(parts=parts) if path.suffix.lower() == ".mrb" else _Read(labels, changed=changed)


def _read_voxels(
    scan: Scan, path: Path | None, given: LabelMap | None, respiratory_bin: int | None
) -> _Read:
    if scan.bins > 1:
        if respiratory_bin is None:
            raise InputError(f"the labels have {scan.bins} respiratory bins; name one with --bin.")
        scan = scan.bin(respiratory_bin)
    values = np.stack([whole_values(scan.read(0, frame)) for frame in range(scan.frames)])
    stored = Segmentation(sealed(values), scan.grid, scan.acquisition.frame_time_ms)
    own = record = changed = None
    if "checksums" in scan.annotations:
        own = record = Record.from_json(scan.annotations)
        changed = record.changed_slices(stored)
    elif path:
        own = Record.beside(path) if path.is_file() else None
        record, changed = _record(path, own, lambda _: stored)
    usual = _usual_map(path, scan, record, own if changed is not None else None, given)
    label_map = given or usual
    if given and usual.ignore is not None:
        label_map = given.extended([("ignore", usual.ignore)])
    labels = sealed(np.stack([label_map.decode(frame) for frame in values]))
    found = replace(stored, labels=labels, label_set=label_map.label_set)
    found = record.applied_to(found, changed) if record else _with_first_notes(found, scan)
    if path and path.is_file() and not (record or own or found.propagated_frames):
        found = _with_frames_of_report(found, path)
    return _Read(found, label_map=label_map, changed=changed)


def _record(
    path: Path, own: Record | None, stored: Callable[[Record], Segmentation]
) -> tuple[Record | None, np.ndarray | None]:
    """The record of a file that has lost its extension, and the slices that have changed since.

    A record of which nothing is left was that of an earlier file of this name.
    """
    if own is not None:
        changed = own.changed_slices(stored(own))
        untouched = changed is not None and not changed.any()
        return own if untouched or own.share_kept(changed) else None, changed
    found = [(each, each.changed_slices(stored(each))) for each in Record.of_neighbours(path)]
    copies = [pair for pair in found if pair[0].share_kept(pair[1]) >= COPY_SHARE]
    copies.sort(key=lambda pair: np.count_nonzero(np.asarray(pair[1])))
    return copies[0] if copies else (None, None)


def _usual_map(
    path: Path | None,
    scan: Scan,
    record: Record | None,
    outworn: Record | None,
    given: LabelMap | None,
) -> LabelMap:
    """What the file, its dataset or its record says. No value is ``ignore`` unless one does."""
    if path and (path.absolute().parent.name in _DATASET_FOLDERS or not record):
        try:
            if dataset := _dataset_map(path):
                return dataset
        except InputError:
            if not given:
                raise
    if record:
        return record.label_map
    if outworn:
        return outworn.label_map.without_ignore()
    is_of_release = "drawn" in scan.annotations or "written_sha256" in scan.annotations  # 0.2.0
    return LabelMap.unchanged(VENTRICLES, ignore=is_of_release)


def _dataset_map(path: Path) -> LabelMap | None:
    """From the ``dataset.json`` that nnU-Net keeps with a dataset's labels and its predictions."""
    folder = path.absolute() if path.is_dir() else path.absolute().parent
    file = Path(folder, *[".."] * _LEVELS_BELOW_DATASET.get(folder.name, 0), "dataset.json")
    if not file.is_file() or "labels" not in (dataset := read_json(file)):
        return None
    with about(file.name):
        label_map = LabelMap.from_dataset(dataset)
    return None if all(map(segments.says_nothing, label_map.label_set.names)) else label_map


def _with_first_notes(segmentation: Segmentation, scan: Scan) -> Segmentation:
    """Version 0.2.0 noted only these two things, and only in the extension."""
    declared, codes = None, np.array(scan.annotations.get("drawn", []))
    if codes.shape in ((scan.frames, segmentation.slices), (scan.frames, 1)):  # else it was cropped
        declared = declared_from(codes, segmentation.label_set)
    propagated = tuple(scan.annotations.get("propagated_frames", ()))
    return replace(segmentation, declared=declared, propagated_frames=propagated)


def _with_frames_of_report(segmentation: Segmentation, path: Path) -> Segmentation:
    """Once a viewer has saved what 0.2.0 propagated, only the report beside it has the frames."""
    file = path.with_name(f"{stem(path)}.json")
    frames = (read_if_ours(file, "output_sha256") or {}).get("propagated", {}).get("frames")
    if not frames or max(frames) >= len(segmentation):
        return segmentation
    note = "Frames count as labelled by registration where the report of propagate lists them."
    return replace(segmentation, propagated_frames=tuple(frames), notes=(note,))


def _read_dicom(path: Path, given: LabelMap | None, scan: Scan | Series | None) -> _Read:
    from nnunet_ext.imaging.io.dicom import open_dicom
    from nnunet_ext.imaging.io.dicom_labels import find_objects, read_phases

    if not (objects := find_objects(path)):  # such as masks that are stored as images
        return _read_voxels(open_voxels(path), path, given, None)
    beside = None
    with suppress(InputError):  # the study's images, if they can be read, tell each object's frame
        beside = None if scan else open_dicom(path)
    parts = []
    for phase in read_phases(objects, scan or beside):
        labels = segments.merged(phase.segments, phase.grid, given, OUR_ORDER)
        labels = replace(labels, made_by=phase.made_by, propagated_frames=(0,) * phase.propagated)
        parts.append(Part(labels, frame=phase.frame))
    if beside and all(part.frame is not None for part in parts):
        return _Read(placed_in(beside, parts, None, None))
    return _Read(parts=parts)


def write_segmentation(
    path: Path | str,
    segmentation: Segmentation,
    annotations: dict[str, Any] | None = None,
    *,
    stored_as: LabelMap | None = None,
    record_beside: bool = True,
) -> None:
    """Write labels as NIfTI, with their record inside the file and at ``record_path(path)``.

    ``stored_as`` gives the values to write in place of the label set's own, as in a dataset.
    """
    label_set = segmentation.label_set
    ignores = bool(segmentation.labels.max() == label_set.ignore)
    label_map = stored_as or LabelMap.unchanged(label_set, ignore=ignores)
    record = Record.of(segmentation, label_map)
    write_nifti(
        Path(path),
        (label_map.encode(frame).astype(np.uint8, copy=False) for frame in segmentation.labels),
        segmentation.grid,
        frames=len(segmentation),
        frame_time_ms=segmentation.frame_time_ms,
        annotations={**(annotations or {}), **record.to_json()},
    )
    if record_beside:
        record.write_beside(Path(path))
