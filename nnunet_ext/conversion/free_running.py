"""Free-running subjects as an nnU-Net dataset with one case per phase, split by subject."""

import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from PIL import Image

from nnunet_ext import __version__
from nnunet_ext.conversion.dataset import (
    Case,
    Conversion,
    Draft,
    Progress,
    check_names,
    drafting,
    link_or_copy,
)
from nnunet_ext.conversion.manifest import Entry, read_entries, require_label_maps
from nnunet_ext.conversion.sheet import Sheets, sheet_row
from nnunet_ext.conversion.splits import assign_folds
from nnunet_ext.errors import InputError
from nnunet_ext.files import atomic, digest, file_name, read_json, remove, require, write_json
from nnunet_ext.imaging.labels import LabelMap
from nnunet_ext.imaging.series import Segmentation, Series
from nnunet_ext.jobs import Workers

CONFIGURATIONS = ("frm", "native", "all-phases")
MIN_SUBJECTS = 3  # one each to train, validate and test
_RECORD = "subject.json"


@dataclass(frozen=True)
class _Job:
    entry: Entry
    configuration: str
    engine: str
    folder: Path  # holds the subject's cases until the dataset is whole


def convert_free_running(
    source: Path | str,
    dataset_id: int,
    *,
    configuration: str = "frm",
    cohort: str | None = None,
    name: str = "FreeRunning",
    label_map: LabelMap | None = None,
    engine: str = "ants",
    append: bool = False,
    overwrite: bool = False,
    workers: Workers | None = None,
    progress: Progress = lambda line: None,
) -> Conversion:
    """Convert a folder or manifest. With ``cohort``, all others are only tested on, in fold 0."""
    if configuration not in CONFIGURATIONS:
        raise InputError(
            f"unknown configuration {configuration!r}; expected {', '.join(CONFIGURATIONS)}."
        )
    entries = read_entries(Path(source).absolute(), label_map)
    require_label_maps(entries)
    cohorts = sorted({entry.cohort for entry in entries if entry.cohort})
    if cohort and not append and cohort.lower() not in map(str.lower, cohorts):
        raise InputError(
            f"no subject is in the cohort {cohort!r}; there are: {', '.join(cohorts) or 'none'}."
        )
    kind = {
        "kind": "free-running",
        "configuration": configuration,
        "cohort": cohort,
        "reoriented": configuration != "native",
    }
    with drafting(
        dataset_id, name, source=Path(source), append=append, overwrite=overwrite
    ) as draft:
        draft.require_kind(kind)
        check_names([entry.subject for entry in entries], draft.cases)
        work = draft.final_folder.absolute().with_name(f".converting-{dataset_id:03d}")
        jobs = [
            _Job(entry, configuration, engine, work / file_name(entry.subject)) for entry in entries
        ]
        result, sheets = Conversion(draft.final_folder), Sheets(draft.folder)
        for job, problem in (workers or Workers()).run(_prepare, jobs, work / ".logs"):
            subject = job.entry.subject
            if problem := problem or _collect(job, draft, sheets, result):
                result.skipped[subject] = problem
            progress(
                f"skipped {subject}: {problem}"
                if problem
                else f"took    {subject}: {result.taken[subject]}"
            )
        result.require_subjects()
        sheets.flush()
        draft.finish(_splits(draft, cohort), kind)
        result.test_subjects = sorted({case.subject for case in draft.cases if case.fold is None})
    remove(work)
    return result


def _prepare(job: _Job) -> None:
    entry = job.entry
    files = [require(path) for path in vars(entry).values() if isinstance(path, Path)]
    source = [__version__, job.configuration, job.engine, repr(entry), digest(*files)]
    if (job.folder / _RECORD).exists() and read_json(job.folder / _RECORD)["source"] == source:
        return
    from nnunet_ext.conversion.free_running_subject import prepare

    reoriented, all_phases = job.configuration != "native", job.configuration == "all-phases"
    subject = prepare(entry, reoriented=reoriented, all_phases=all_phases, engine=job.engine)
    series, labels = subject.series, subject.segmentation
    with atomic(job.folder) as scratch:
        own, pixels = Draft(scratch, job.folder, []), subject.pixels_sha256
        for frame in labels.labelled_frames if all_phases else subject.phases:
            case = Case(
                f"{job.folder.name}_phase{frame:02d}",
                entry.subject,
                "free-running",
                pixels,
                entry.cohort,
                entry.healthy,
                frame=frame,
                propagated=frame in labels.propagated_frames,
                landmark=dict(zip(subject.phases, ("ED", "ES"), strict=True)).get(frame),
            )
            one = slice(frame, frame + 1)
            own.add(
                case,
                Series(series.pixels[one], series.grid),
                Segmentation(labels.labels[one], series.grid),
            )
        if subject.turn:
            subject.turn.save(scratch / "transforms" / f"{job.folder.name}.json")
        sheet_row(entry.subject, series, labels).save(scratch / "row.png")
        ed, es = subject.phases
        summary = f"{series.grid}, {len(own.cases)} of {len(series)} phases, ED {ed}, ES {es}."
        description = " ".join([summary, *series.acquisition.notes, *subject.remarks])
        write_json(
            scratch / _RECORD,
            {"source": source, "description": description, "cases": list(map(asdict, own.cases))},
        )


def _collect(job: _Job, draft: Draft, sheets: Sheets, result: Conversion) -> str | None:
    record = read_json(job.folder / _RECORD)
    cases = [Case(**case) for case in record["cases"]]
    if problem := draft.duplicate_of(cases[0].pixels_sha256):
        return problem
    for folder in filter(Path.is_dir, job.folder.iterdir()):
        shutil.copytree(
            folder, draft.folder / folder.name, copy_function=link_or_copy, dirs_exist_ok=True
        )
    draft.cases += cases
    with Image.open(job.folder / "row.png") as row:
        sheets.add(row.copy())
    result.taken[job.entry.subject] = record["description"]
    return None


def _splits(draft: Draft, cohort: str | None) -> list[dict[str, list[str]]]:
    """Each fold is tested on once and validated on once; the rest is trained on."""
    inside = [
        case for case in draft.cases if not cohort or (case.cohort or "").lower() == cohort.lower()
    ]
    existing = {case.subject: case.fold for case in inside if case.fold is not None}
    folds = assign_folds({case.subject: case.cohort for case in inside}, existing)
    if len(folds) < MIN_SUBJECTS:
        raise InputError(
            f"{len(folds)} subject(s) can be trained on; three-way splits need {MIN_SUBJECTS}."
        )
    for case in inside:
        draft.place(case, folds[case.subject])
    count, splits = len(set(folds.values())), []
    scored = [case for case in draft.cases if case.landmark]
    for fold in range(count):
        validation = (fold + 1) % count
        splits.append(
            {
                "train": [case.case for case in inside if case.fold not in (fold, validation)],
                "val": [case.case for case in scored if case.fold == validation],
                "test": [case.case for case in scored if (case.fold or 0) == fold],
            }
        )
    return splits
