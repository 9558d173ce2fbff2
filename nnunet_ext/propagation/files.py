"""Propagation from files to files, for one subject or a folder of them, with resuming."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnunet_ext import __version__
from nnunet_ext.errors import InputError, about
from nnunet_ext.files import digest, read_if_ours, read_json, require, visible, write_json
from nnunet_ext.hardware import choose_device
from nnunet_ext.imaging.breathing import one_bin
from nnunet_ext.imaging.io.discovery import case_name, find_scans
from nnunet_ext.imaging.io.formats import check_output_file, is_volume_file, stem, with_companions
from nnunet_ext.imaging.io.label_files import read_labels_for, write_segmentation
from nnunet_ext.imaging.io.label_record import record_path
from nnunet_ext.imaging.io.scans import open_scan
from nnunet_ext.imaging.label_maps import LabelMap, LabelMapLike
from nnunet_ext.imaging.label_order import check_label_order
from nnunet_ext.imaging.segmentation import Segmentation
from nnunet_ext.imaging.series import Series
from nnunet_ext.jobs import Workers
from nnunet_ext.motion.registration import choose_engine
from nnunet_ext.outputs import Outputs, claim
from nnunet_ext.propagation.phases import propagate_phases
from nnunet_ext.propagation.slices import propagate_slices

FORMAT_VERSION = 1


@dataclass(frozen=True)
class _Job:
    across: str
    image: Path
    labels: Path
    output: Path
    engine: str
    lacks_ants: bool  # so that the engine only stands in for it
    device: str
    label_map: LabelMap | None
    respiratory_bin: int | None
    healthy: bool | None
    overwrite: bool

    @property
    def record(self) -> Path:
        return self.output.with_name(f"{stem(self.output)}.json")

    @property
    def files(self) -> list[str]:
        return [self.output.name, record_path(self.output.name).name, self.record.name]

    @property
    def rule(self) -> dict[str, Any]:
        inputs = [self.image, self.labels]
        return {"overwrite": self.overwrite, "inputs": inputs, "legacy": self._released_files}

    def earlier_record(self) -> dict[str, Any] | None:
        return read_if_ours(self.record, "provenance", FORMAT_VERSION)

    def _released_files(self) -> list[str]:
        if not (earlier := self.earlier_record()):
            return []
        unchanged = self.output.is_file() and digest(self.output) == earlier.get("output_sha256")
        return [self.record.name, *[self.output.name] * unchanged]


def propagate(
    across: str,
    image: Path | str,
    labels: Path | str,
    output: Path | str,
    *,
    engine: str = "auto",
    device: str = "auto",
    label_map: LabelMapLike | None = None,
    respiratory_bin: int | None = None,
    healthy: bool | None = None,
    overwrite: bool = False,
    workers: Workers | int | None = None,
    progress: Callable[[str], None] = lambda line: None,
) -> dict[str, dict[str, Any]]:
    """Propagate across ``"slices"`` or ``"phases"``, and return each subject's record.

    If ``output`` does not name a NIfTI file, all three paths are folders, paired by file name, and
    a subject that fails has a record with only the key ``error``. A rerun does only what is
    missing or changed, and keeps an output that was corrected by hand.

    Args:
        image: the scan.
        labels: its labels, on key slices or in some phases.
        engine: ``"ants"`` for SyN, or ``"fast"`` for our registration in PyTorch on ``device``.
            By default ANTs, where it is installed.
        label_map: what the values in ``labels`` mean, as in ``{"lv": 3, "myo": 2}``.
        respiratory_bin: of a 5D scan, from 0; by default end-expiration.
        healthy: also check that the stroke volumes agree.
        overwrite: replace files that are not ours, or were changed.
        workers: a number of processes, or ``Workers`` for Slurm.
        progress: is told a line per subject.
    """
    if across not in ("slices", "phases"):
        raise InputError(f"cannot propagate across {across!r}; expected slices or phases.")
    image, labels, output = (
        path.absolute() for path in (require(Path(image)), require(Path(labels)), Path(output))
    )
    chosen = choose_engine(engine, device)
    lacks_ants = (engine, chosen) == ("auto", "fast")
    meaning = LabelMap.of(label_map) if label_map else None
    settings = chosen, lacks_ants, device, meaning, respiratory_bin, healthy, overwrite
    if is_volume_file(output) or not labels.is_dir():
        check_output_file(output, image, labels)
        job = _Job(across, image, labels, output, *settings)
        _run(job, alone=True)
        return {stem(output): read_json(job.record)}

    scans, jobs = find_scans(image), []
    taken: dict[str, Path] = {}
    for file in filter(is_volume_file, visible(labels)):
        if (name := case_name(file)) not in scans:
            raise InputError(f"{file} has no image of that name in {image}.")
        if (other := taken.setdefault(name, file)) != file:
            raise InputError(f"{other} and {file.name} are labels of one image. Move one of them.")
        jobs.append(_Job(across, scans[name], file, output / f"{name}.nii.gz", *settings))
        check_output_file(jobs[-1].output, scans[name], file)
    if not jobs:
        raise InputError(f"{labels} holds no label files.")
    for job in jobs:
        outputs = Outputs(output, job.output.name, **job.rule)
        if any((output / name).exists() and not outputs.is_ours(name) for name in job.files):
            outputs.check([] if _is_done(job, outputs, _source(job)) else job.files)
    records = {}
    for job, problem in Workers.of(workers).run(_run, jobs, output / ".logs"):
        records[stem(job.output)] = {"error": problem} if problem else read_json(job.record)
        progress(f"[{len(records)}/{len(jobs)}] {stem(job.output)}: {problem or 'done'}")
    return dict(sorted(records.items()))


def _read(job: _Job) -> tuple[Series, Segmentation]:
    whole = open_scan(job.image)
    with about(job.image):
        scan = one_bin(whole, job.respiratory_bin)
        series = scan.load()
    drawn = read_labels_for(scan, job.labels, job.label_map)
    with about(job.labels):
        check_label_order(drawn)
    return series, drawn


def _source(job: _Job) -> dict[str, Any]:
    pairs = sorted(map(list, job.label_map.items())) if job.label_map else []
    further = [each.name for each in job.label_map.label_set.further] if job.label_map else []
    return {
        "across": job.across,
        "engine": job.engine,
        "inputs_sha256": digest(*with_companions(job.image), *with_companions(job.labels)),
        "settings": [pairs, job.respiratory_bin, job.healthy, *further],
    }


def _is_done(job: _Job, outputs: Outputs, source: dict[str, Any]) -> bool:
    earlier = job.earlier_record()
    if job.lacks_ants and earlier and earlier["provenance"].get("engine") == "ants":
        source = source | {"engine": "ants"}
    if outputs.is_current(source):
        return True
    is_corrected = job.output.exists() and not (outputs.is_ours(job.output.name) or job.overwrite)
    same = earlier and earlier["provenance"] | {"version": None} == source | {"version": None}
    return bool(is_corrected and same)  # a correction outlasts an upgrade


def _run(job: _Job, *, alone: bool = False) -> None:
    with claim(job.output.parent, job.output.name, **job.rule) as outputs:
        if _is_done(job, outputs, source := _source(job)):
            return
        outputs.check(job.files)
        if not alone and outputs.made_from("inputs_sha256") not in (None, source["inputs_sha256"]):
            outputs.withdraw()  # should this subject fail, old labels would pass for new ones
        with outputs.publishing(source, last=job.record.name) as scratch:
            _propagate(job, scratch, source)


def _propagate(job: _Job, folder: Path, source: dict[str, Any]) -> None:
    with ThreadPoolExecutor(1) as thread:  # reads while PyTorch is imported
        inputs = thread.submit(_read, job)
        device = choose_device(job.device).type if job.engine == "fast" else "cpu"
    series, drawn = inputs.result()
    with about(job.labels):
        result = (propagate_slices if job.across == "slices" else propagate_phases)(
            series, drawn, engine=job.engine, device=job.device
        )
    write_segmentation(folder / job.output.name, result.segmentation)
    record = {
        "format_version": FORMAT_VERSION,
        "propagated": result.propagated,
        "reliability": result.reliability,
        "warnings": result.warnings(healthy=job.healthy),
        "device": device,
        "provenance": {"version": __version__, **source},
        "output_sha256": digest(folder / job.output.name),
    }
    write_json(folder / job.record.name, record)
