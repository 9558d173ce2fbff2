"""From a collection of labelled cines to an nnU-Net dataset with one case per subject."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from nnunet_ext.conversion import cine
from nnunet_ext.conversion.archives import collection_files
from nnunet_ext.conversion.dataset import (
    Case,
    Conversion,
    Draft,
    Progress,
    check_names,
    drafting,
    pixel_digest,
)
from nnunet_ext.conversion.sheet import Sheets, sheet_row
from nnunet_ext.conversion.splits import TestSet, assign_folds
from nnunet_ext.conversion.subject import Subject, with_unlabelled_ignored
from nnunet_ext.errors import InputError
from nnunet_ext.files import file_name, require
from nnunet_ext.imaging.label_order import check_label_order
from nnunet_ext.imaging.labels import STRUCTURES, LabelMap
from nnunet_ext.imaging.series import Segmentation, Series

KIND = {"kind": "cine"}
DATASET_NAMES = {
    "cardiac-atlas": "CardiacAtlas",
    "sunnybrook": "Sunnybrook",
    "acdc": "ACDC",
    "mnms": "MnMs",
    "cine": "Cine",
}


def convert(
    layout: str,
    source: Path | str,
    dataset_id: int,
    *,
    name: str | None = None,
    label_map: LabelMap | None = None,
    test: TestSet | None = None,
    append: bool = False,
    overwrite: bool = False,
    propagate: str | None = None,
    progress: Progress = lambda line: None,
) -> Conversion:
    """Convert ``source``, which has one of the layouts in ``DATASET_NAMES``, into ``nnUNet_raw``.

    ``propagate`` names a registration engine with which to label the frames that nobody drew.
    """
    if layout not in DATASET_NAMES:
        raise InputError(f"unknown layout {layout!r}; expected one of {', '.join(DATASET_NAMES)}.")
    source, test = require(Path(source)), test or TestSet()
    with (
        drafting(
            dataset_id,
            name or DATASET_NAMES[layout],
            source=source,
            append=append,
            overwrite=overwrite,
        ) as draft,
        _subjects(layout, source, label_map) as subjects,
    ):
        draft.require_kind(KIND)
        names = [subject.name for subject in subjects]
        check_names(names, draft.cases)
        if unknown := set(test.names) - set(names):
            raise InputError(f"the test subject {min(unknown)} is not in {source}.")
        result = Conversion(draft.final_folder)
        sheets = Sheets(draft.folder)
        for subject in subjects:
            try:
                _take(subject, layout, draft, sheets, result, propagate)
                progress(f"took    {subject.name}: {result.taken[subject.name]}")
            except InputError as error:
                result.skipped[subject.name] = str(error)
                progress(f"skipped {subject.name}: {error}")
        result.require_subjects()
        sheets.flush()
        held_out = test.choose(names) | {s.name for s in subjects if s.test_only}
        result.test_subjects = [name for name in result.taken if name in held_out]
        _split(draft, set(result.taken) - held_out)
    return result


@contextmanager
def _subjects(layout: str, source: Path, label_map: LabelMap | None) -> Iterator[list[Subject]]:
    if layout == "cine":
        yield cine.find_subjects(source, label_map)
        return
    with collection_files(source) as files:
        module = import_module(f"nnunet_ext.conversion.{layout.replace('-', '_')}")
        if not (subjects := module.find_subjects(files)):
            raise InputError(f"{source}: no subjects in the {layout} layout found.")
        yield subjects


def _take(
    subject: Subject,
    layout: str,
    draft: Draft,
    sheets: Sheets,
    result: Conversion,
    engine: str | None,
) -> None:
    loaded = subject.load()
    series = loaded.series
    labels = with_unlabelled_ignored(loaded.segmentation).matched_to(series)
    check_label_order(labels)
    digest = pixel_digest(series)
    if problem := draft.duplicate_of(digest):
        raise InputError(problem)
    description = _describe(series, labels)
    if engine and not series.stills:
        from nnunet_ext.propagation.phases import propagate_phases

        labels = propagate_phases(series, labels, engine=engine).segmentation
        description += f", {len(labels.propagated_frames)} frames propagated"
    case = Case(
        file_name(subject.name), subject.name, layout, digest, subject.cohort, subject.healthy
    )
    # A fresh header: the source's may be misleading, as ACDC's is.
    draft.add(case, series.with_fresh_header(), labels.on(series.with_fresh_header().grid))
    sheets.add(sheet_row(subject.name, series, labels))
    result.taken[subject.name] = " ".join([f"{description}.", *series.acquisition.notes])
    result.tally += loaded.tally


def _describe(series: Series, labels: Segmentation) -> str:
    images = labels.drawn.sum(axis=(0, 1))
    drawn = ", ".join(
        f"{name} on {count}" for name, count in zip(STRUCTURES, images, strict=True) if count
    )
    kind = "stills" if series.stills else "frames"
    return f"{series.grid}, {len(series)} {kind}; drawn: {drawn} images"


def _split(draft: Draft, new: set[str]) -> None:
    existing = {case.subject: case.fold for case in draft.cases if case.fold is not None}
    training = [case for case in draft.cases if case.subject in new or case.subject in existing]
    folds = assign_folds(
        {case.subject: f"{case.source} {case.cohort}" for case in training}, existing
    )
    for case in training:
        draft.place(case, folds[case.subject])
    splits = [
        {
            "train": [case.case for case in training if case.fold != fold],
            "val": [case.case for case in training if case.fold == fold],
        }
        for fold in sorted(set(folds.values()))
    ]
    draft.finish(splits if len(splits) > 1 else [], KIND)
