"""From a collection of labelled cines to an nnU-Net dataset with one case per cine."""

from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

from nnunet_ext.conversion.archives import collection_files
from nnunet_ext.conversion.cine import as_subject
from nnunet_ext.conversion.dataset import Case, Conversion, Progress, pixel_digest
from nnunet_ext.conversion.drafts import Draft, drafting, subject_key, write_case
from nnunet_ext.conversion.entries import Listing
from nnunet_ext.conversion.manifest import read_entries
from nnunet_ext.conversion.sheet import Sheets, sheet_row
from nnunet_ext.conversion.splits import Split, TestSet, TestSetLike
from nnunet_ext.conversion.subject import Labelled, Subject, with_unlabelled_ignored
from nnunet_ext.errors import InputError
from nnunet_ext.files import file_name, require
from nnunet_ext.imaging.label_maps import LabelMapLike
from nnunet_ext.imaging.label_order import check_label_order
from nnunet_ext.imaging.segmentation import Segmentation
from nnunet_ext.imaging.series import Series
from nnunet_ext.motion.registration import choose_engine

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
    source: Path | str | Listing,
    dataset_id: int,
    *,
    name: str | None = None,
    label_map: LabelMapLike | None = None,
    test: TestSetLike = None,
    append: bool = False,
    overwrite: bool = False,
    propagate: str | None = None,
    progress: Progress = lambda line: None,
) -> Conversion:
    """Convert ``source``, which has one of the layouts in ``DATASET_NAMES``, into ``nnUNet_raw``.

    Args:
        layout: ``"cine"`` for a folder or manifest of your own, or a public collection's name.
        source: a folder, a zip or a CSV manifest; for ``nnunet_ext.convert``, also a reviewed
            cohort.
        dataset_id: nnU-Net's dataset ID, from 1 to 999.
        name: what follows ``DatasetXXX_`` in the name of a new dataset.
        label_map: what the values of your own labels mean, as in ``{"lv": 1, "la": 5}``.
        test: the subjects that are never trained on: their names, a share, or a ``TestSet``.
        append: add to the dataset. Its subjects keep their folds.
        overwrite: replace the dataset.
        propagate: an engine, as for ``propagate``, to label the frames that nobody drew.
        progress: is given a line for each scan that is taken or skipped.
    """
    if layout == "free-running":
        raise InputError("for free-running scans, call nnunet_ext.convert_free_running.")
    if layout not in DATASET_NAMES:
        raise InputError(f"unknown layout {layout!r}; expected one of {', '.join(DATASET_NAMES)}.")
    if label_map and layout != "cine":
        raise InputError(f"--labels is for cine and free-running, not for {layout}.")
    entries = read_entries(source, label_map) if layout == "cine" else []
    source = require(Path(source))
    test_set, propagate = TestSet.of(test), propagate and choose_engine(propagate)
    with ExitStack() as stack:
        draft = stack.enter_context(
            drafting(
                dataset_id,
                name or DATASET_NAMES[layout],
                KIND,
                _splits,
                inputs=[source, *(path for entry in entries for path in entry.paths)],
                append=append,
                overwrite=overwrite,
                progress=progress,
            )
        )
        scans = list(map(as_subject, entries))
        if layout != "cine":
            module = import_module(f"nnunet_ext.conversion.{layout.replace('-', '_')}")
            if not (scans := module.find_subjects(stack.enter_context(collection_files(source)))):
                raise InputError(f"{source}: no subjects in the {layout} layout found.")
        draft.check_names(scan.name for scan in scans)
        held_out = _held_out(scans, test_set, draft)
        result = Conversion(draft.final_folder)
        sheets = Sheets(draft.folder, draft.final_folder if append else None)
        for scan in scans:
            try:
                loaded = scan.load()
                description = _take(scan, loaded, layout, draft, sheets, propagate)
            except InputError as error:
                result.skip(scan.name, str(error), progress)
            else:
                result.take(scan.name, scan.subject, description, progress)
                result.tally += loaded.tally
        result.require_subjects()
        sheets.flush()
        training = (case for case in draft.new if subject_key(case.subject) not in held_out)
        draft.deal(training, lambda case: f"{case.source} {case.cohort}")
        result.test_subjects = list({case.subject: 0 for case in draft.new if case.fold is None})
    return result


def _held_out(scans: list[Subject], test: TestSet, draft: Draft) -> set[str]:
    """The keys of the subjects that are only for testing."""
    keys = {name: subject_key(scan.subject) for scan in scans for name in (scan.subject, scan.name)}
    if unknown := set(test.names) - set(keys):
        raise InputError(f"the test subject {min(unknown)} is not among those found.")
    named = {keys[name] for name in test.names} | {keys[s.name] for s in scans if s.test_only}
    for case in draft.earlier:
        if case.fold is not None and subject_key(case.subject) in named:
            raise InputError(f"the test subject {case.subject} is trained on in this dataset.")
    return named | test.choose(list(dict.fromkeys(keys.values())))


def _take(
    scan: Subject, loaded: Labelled, layout: str, draft: Draft, sheets: Sheets, engine: str | None
) -> str:
    series = loaded.series.with_fresh_header()  # the source's may mislead, as ACDC's does
    labels = with_unlabelled_ignored(loaded.segmentation).matched_to(series)
    check_label_order(labels)
    digest = pixel_digest(series)
    draft.check_new_images(digest)
    description = _describe(series, labels)
    notes = (*series.acquisition.notes, *labels.notes)
    if engine and not series.stills:
        from nnunet_ext.propagation.phases import propagate_phases

        labels = propagate_phases(series, labels, engine=engine).segmentation
        description += f", {len(labels.propagated_frames)} frames propagated"
    labels = labels.with_label_set(draft.widened(labels.label_set))
    case = Case(file_name(scan.name), scan.subject, layout, digest, scan.cohort, scan.healthy)
    write_case(draft.folder, case, series, labels, ignore=True)
    draft.enter(case, labels.label_set)
    sheets.add(sheet_row(scan.name, series, labels))
    return " ".join([f"{description}.", *notes])


def _describe(series: Series, labels: Segmentation) -> str:
    images = labels.drawn.sum(axis=(0, 1))
    counts = {structure.name: images[structure.value - 1] for structure in labels.label_set}
    drawn = ", ".join(f"{name} on {count}" for name, count in counts.items() if count)
    kind = "stills" if series.stills else "frames"
    return f"{series.grid}, {len(series)} {kind}; drawn: {drawn} images"


def _splits(cases: list[Case]) -> list[Split]:
    training = [case for case in cases if case.fold is not None]
    splits = [
        {
            "train": [case.case for case in training if case.fold != fold],
            "val": [case.case for case in training if case.fold == fold],
        }
        for fold in sorted({case.fold or 0 for case in training})
    ]
    return splits if len(splits) > 1 else []
