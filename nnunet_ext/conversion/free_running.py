"""Isotropic scans as an nnU-Net dataset with one case per phase, split by subject."""

import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from nnunet_ext.conversion.dataset import (
    KEY,
    Case,
    Conversion,
    Progress,
    find_dataset,
    link_or_copy,
    read_description,
)
from nnunet_ext.conversion.drafts import Draft, drafting, subject_key, write_case
from nnunet_ext.conversion.entries import Entry, Listing
from nnunet_ext.conversion.manifest import read_entries
from nnunet_ext.conversion.sheet import Sheets, sheet_row
from nnunet_ext.conversion.splits import Split
from nnunet_ext.errors import InputError
from nnunet_ext.files import digest, file_name, read_json, remove, require, visible, write_json
from nnunet_ext.imaging.io.formats import with_companions
from nnunet_ext.imaging.io.label_record import record_path
from nnunet_ext.imaging.label_maps import LabelMapLike
from nnunet_ext.imaging.labels import VENTRICLES, LabelSet
from nnunet_ext.imaging.series import Series
from nnunet_ext.jobs import Crash, Workers
from nnunet_ext.motion.registration import choose_engine
from nnunet_ext.outputs import claim

CONFIGURATIONS = ("frm", "native", "all-phases")
MIN_SUBJECTS = 3  # one each to train, validate and test
_SUMMARY = "subject.json"


class ConversionError(RuntimeError):
    """Subjects failed for a reason that is not in their input. No dataset was written."""


@dataclass(frozen=True)
class _Job:
    entry: Entry
    configuration: str
    engine: str
    folder: Path  # holds the subject's cases until the dataset is whole


def convert_free_running(
    source: Path | str | Listing,
    dataset_id: int,
    *,
    configuration: str | None = None,
    cohort: str | None = None,
    name: str = "FreeRunning",
    label_map: LabelMapLike | None = None,
    engine: str = "auto",
    append: bool = False,
    overwrite: bool = False,
    workers: Workers | int | None = None,
    progress: Progress = lambda line: None,
) -> Conversion:
    """Convert a folder or manifest of free-running scans or of static volumes.

    Args:
        source: a folder, or a CSV manifest.
        dataset_id: nnU-Net's dataset ID, from 1 to 999.
        configuration: one of ``CONFIGURATIONS``. By default ``"frm"``, or ``"native"`` where
            nothing gives the heart's axes; with ``append``, the dataset's own.
        cohort: train on this cohort alone. All others are only tested on, in fold 0.
        name: what follows ``DatasetXXX_`` in the name of a new dataset.
        label_map: what the label values mean, as in ``{"lv": 1, "la": 5}``.
        engine: the registration that fills skipped slices and, for ``"all-phases"``, phases.
        append: add to the dataset. Its subjects keep their folds.
        overwrite: replace the dataset.
        workers: how many subjects to prepare at once, or where.
        progress: is given a line for each scan that is taken or skipped.
    """
    if configuration not in (None, *CONFIGURATIONS):
        raise InputError(
            f"unknown configuration {configuration!r}; expected {', '.join(CONFIGURATIONS)}."
        )
    workers, engine = Workers.of(workers), choose_engine(engine)
    source = source if isinstance(source, Listing) else Path(source).absolute()
    entries = read_entries(source, label_map, views=True)
    cohorts = sorted({entry.cohort for entry in entries if entry.cohort})
    if cohort and not append and cohort.lower() not in map(str.lower, cohorts):
        raise InputError(
            f"no subject is in the cohort {cohort!r}; there are: {', '.join(cohorts) or 'none'}."
        )
    configuration = configuration or _usual_configuration(entries, dataset_id, append)
    kind = {
        "kind": "free-running",
        "configuration": configuration,
        "cohort": cohort,
        "reoriented": configuration != "native",
    }
    with drafting(
        dataset_id,
        name,
        kind,
        _splits,
        inputs=[Path(source), *(path for entry in entries for path in entry.paths)],
        append=append,
        overwrite=overwrite,
        progress=progress,
    ) as draft:
        draft.check_names(entry.name for entry in entries)
        work = draft.final_folder.absolute().with_name(f".converting-{dataset_id:03d}")
        jobs = [_Job(each, configuration, engine, work / file_name(each.name)) for each in entries]
        result = _collect_all(jobs, draft, workers, work, progress)
        tested = {subject_key(entry.subject) for entry in entries if entry.test_only}
        inside = (c for c in draft.new if not cohort or (c.cohort or "").lower() == cohort.lower())
        draft.deal((c for c in inside if subject_key(c.subject) not in tested), lambda c: c.cohort)
        if (count := len({case.fold for case in draft.cases} - {None})) < MIN_SUBJECTS:
            raise InputError(
                f"{count} subject(s) can be trained on; three-way splits need {MIN_SUBJECTS}."
            )
        result.test_subjects = sorted({case.subject for case in draft.new if case.fold is None})
    remove(work)
    return result


def _usual_configuration(entries: list[Entry], dataset_id: int, append: bool) -> str:
    if append and (folder := find_dataset(dataset_id)) and (folder / "dataset.json").exists():
        return read_description(folder).get(KEY, {}).get("configuration") or "frm"
    for entry in (entry for entry in entries if entry.labels and entry.label_map):
        shown = entry.label_map.label_set.names if entry.label_map else ()
        if not (entry.transform or entry.short_axis or set(VENTRICLES.names) <= set(shown)):
            return "native"
    return "frm"


def _collect_all(
    jobs: list[_Job], draft: Draft, workers: Workers, work: Path, progress: Progress
) -> Conversion:
    result, crashes = Conversion(draft.final_folder), []
    sheets = Sheets(draft.folder, draft.final_folder if draft.earlier else None)
    for job, problem in workers.run(_prepare, jobs, work / ".logs"):
        if isinstance(problem, Crash):
            crashes.append(f"{job.entry.name}: {problem}")
            progress(f"failed  {crashes[-1]}")
            continue
        try:
            if problem:
                raise InputError(problem)
            result.take(job.entry.name, job.entry.subject, _collect(job, draft, sheets), progress)
        except InputError as error:
            result.skip(job.entry.name, str(error), progress)
    if crashes:
        raise ConversionError(
            f"{len(crashes)} subject(s) failed, though not for their input, and nothing was "
            f"written. The same command resumes. {crashes[0]}"
        )
    result.require_subjects()
    sheets.flush()
    return result


def _prepare(job: _Job) -> None:
    files = [file for path in job.entry.paths for file in with_companions(require(path))]
    files += filter(Path.exists, map(record_path, job.entry.labels))
    source = [job.configuration, job.engine, repr(job.entry), digest(*files)]
    with claim(job.folder, "prepare", overwrite=True) as outputs:
        if not outputs.is_current(source):
            with outputs.publishing(source, last=_SUMMARY) as scratch:
                write_json(scratch / _SUMMARY, _write_cases(job, scratch))


def _write_cases(job: _Job, folder: Path) -> dict[str, Any]:
    from nnunet_ext.conversion.free_running_subject import prepare

    entry, all_phases = job.entry, job.configuration == "all-phases"
    subject = prepare(
        entry, reoriented=job.configuration != "native", all_phases=all_phases, engine=job.engine
    )
    series, labels, cases = subject.series, subject.segmentation, []
    landmarks = dict(zip(subject.phases or (), ("ED", "ES"), strict=False))
    for frame in labels.labelled_frames if all_phases or not landmarks else landmarks:
        case = Case(
            job.folder.name + f"_phase{frame:02d}" * bool(landmarks),
            entry.subject,
            "free-running",
            subject.pixels_sha256,
            entry.cohort,
            entry.healthy,
            frame=frame if landmarks else None,
            propagated=frame in labels.propagated_frames,
            landmark=landmarks.get(frame),
        )
        volume = Series(series.pixels[frame : frame + 1], series.grid)
        write_case(folder, case, volume, labels.of_frames([frame]), ignore=False)
        cases.append(asdict(case))
    if subject.turn:
        subject.turn.save(folder / "transforms" / f"{job.folder.name}.json")
    sheet_row(entry.name, series, labels).save(folder / "row.png")
    ends = "".join(f", {name} {frame}" for frame, name in landmarks.items())
    phases = f"{len(cases)} of {len(series)} phases{ends}" if landmarks else "static"
    remarks = (*series.acquisition.notes, *labels.notes, *subject.remarks)
    description = " ".join([f"{series.grid}, {phases}.", *remarks])
    return {"description": description, "structures": labels.label_set.to_json(), "cases": cases}


def _collect(job: _Job, draft: Draft, sheets: Sheets) -> str:
    summary = read_json(job.folder / _SUMMARY)
    cases = [Case(**case) for case in summary["cases"]]
    label_set = LabelSet.from_json(summary["structures"])
    draft.check_new_images(cases[0].pixels_sha256)
    if draft.label_set and set(draft.label_set.names) != set(label_set.names):
        raise InputError(
            f"its labels declare {label_set}, and the dataset has {draft.label_set}. A 3D network "
            "would learn what is not drawn as absent, so all need the same structures."
        )
    for folder in filter(Path.is_dir, visible(job.folder)):
        shutil.copytree(
            folder, draft.folder / folder.name, copy_function=link_or_copy, dirs_exist_ok=True
        )
    for case in cases:
        draft.enter(case, label_set)
    with Image.open(job.folder / "row.png") as row:
        sheets.add(row.copy())
    return summary["description"]


def _splits(cases: list[Case]) -> list[Split]:
    """Each fold is tested on once and validated on once; the rest is trained on."""
    inside = [case for case in cases if case.fold is not None]
    scored = [case for case in cases if case.landmark or case.frame is None]
    count, splits = len({case.fold for case in inside}), []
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
