"""From one scan to labels, volumes, a verdict and a report."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nnunet_ext.errors import InputError, about
from nnunet_ext.files import (
    check_ours,
    mark_ours,
    read_json,
    remove,
    require,
    staged,
    walk,
    write_json,
)
from nnunet_ext.imaging.geometry import bounding_box
from nnunet_ext.imaging.io import choose_bin, open_scan, read_segmentation
from nnunet_ext.imaging.label_order import check_label_order
from nnunet_ext.imaging.nifti import write_nifti
from nnunet_ext.imaging.series import Scan, Segmentation, Series
from nnunet_ext.inference.model_folder import ModelFolder
from nnunet_ext.measures.quality import FAIL, Finding, assess
from nnunet_ext.measures.regional import Regional, measure_regional
from nnunet_ext.measures.volumes import CONVENTIONS, Function, measure_function
from nnunet_ext.reporting.report import write_report
from nnunet_ext.reporting.viewer_labels import write_viewer_labels
from nnunet_ext.reporting.views import views_of, write_movie
from nnunet_ext.tables import write_rows
from nnunet_ext.workflows.analysis_options import Options
from nnunet_ext.workflows.corrections import SEGMENTATION_FILE, corrected_labels, write_checked

if TYPE_CHECKING:
    from nnunet_ext.inference.model import Model

FORMAT_VERSION = 1
METRICS_FILE, IMAGE_FILE = "metrics.json", "image.nii.gz"
ALWAYS_WRITTEN = (IMAGE_FILE, SEGMENTATION_FILE, "volumes.csv", "report.html", METRICS_FILE)
SURROUNDINGS_MM = 50.0  # kept round the heart of a volume, for pictures and strain
BUNDLED_CONVENTION = "Papillary muscles and trabeculae count as blood pool."


@dataclass(frozen=True)
class _Labels:
    segmentation: Segmentation
    doubt: float | None = None
    findings: tuple[Finding, ...] = ()
    other_bins: tuple[dict[str, Any], ...] = ()
    notes: tuple[str, ...] = ()


def analyze(
    scan: Path | str,
    output: Path | str,
    *,
    advance: Callable[[float], None] = lambda share: None,
    **options: Any,
) -> dict[str, Any]:
    """Write one scan's results into the folder ``output``, and return its ``metrics.json``.

    ``options`` are the fields of ``Options``. A ``segmentation.nii.gz`` in ``output`` that the user
    has corrected is measured in place of a prediction, and left as it is.
    """
    return run_analysis(Path(scan), Path(output), Options(**options), advance=advance)


def run_analysis(
    path: Path,
    output: Path,
    options: Options,
    *,
    reuse: bool = False,
    advance: Callable[[float], None] = lambda share: None,
) -> dict[str, Any]:
    """With ``reuse``, a stored result of the same input, model and options is returned as it is."""
    if require(path).is_dir() and output.resolve().is_relative_to(path.resolve()):
        raise InputError(f"{output} lies inside the scan's folder. Choose an output outside it.")
    corrected, stored = corrected_labels(output), _stored(output)
    given = Path(options.segmentation) if options.segmentation else None
    if corrected and not (given and corrected.samefile(require(given))):
        if given and not reuse:
            raise InputError(
                f"{corrected} was corrected by hand. Move it, or choose another output."
            )
        options = replace(options, label_map=None)
    labels_file = corrected or given
    folder = None if labels_file else ModelFolder.find(options.model_folder, options.folds)
    scan = None if reuse and stored else open_scan(path, series=options.series)
    provenance = options.provenance(path, labels_file, folder)
    if reuse and stored and _is_current(stored, provenance, output):
        return stored

    scan = scan or open_scan(path, series=options.series)
    if options.dicom_seg and scan.acquisition.dicom is None:
        raise InputError(f"{path}: --dicom-seg needs DICOM input, whose images it refers to.")
    with about(path):
        chosen = choose_bin(scan, options.respiratory_bin)
        if corrected:
            _check_same_image(scan, chosen, output)
        labels = _predicted(scan, chosen, folder, options, advance) if folder else None
    labels = labels or _given(scan, chosen, Path(labels_file or ""), options)

    inputs = path.resolve(), labels_file and labels_file.resolve()
    kept = [name for name in ALWAYS_WRITTEN if (output / name).resolve() in inputs]
    check_ours(output, "analyze", (name for name in ALWAYS_WRITTEN if name not in kept))
    with staged(output, last=METRICS_FILE) as scratch, about(path):
        metrics = _write_results(
            scratch, scan, chosen, labels, options, options.body(path), provenance
        )
        for name in kept:
            remove(scratch / name)
        written = (file.relative_to(scratch).as_posix() for file in walk(scratch))
        metrics["files"] = sorted({*written, *ALWAYS_WRITTEN})
        write_json(scratch / METRICS_FILE, metrics)
        mark_ours(output, "analyze")
    # Extras of an earlier run would describe other labels.
    stale = set(stored["files"] if stored else []) - set(metrics["files"])
    for file in walk(output) if stale else ():
        if file.relative_to(output).as_posix() in stale:
            file.unlink()
    return metrics


def _stored(output: Path) -> dict[str, Any] | None:
    try:
        content = read_json(output / METRICS_FILE)
    except (InputError, NotADirectoryError):
        return None
    return content if isinstance(content, dict) and "provenance" in content else None


def _is_current(stored: dict[str, Any], provenance: dict[str, Any], output: Path) -> bool:
    same = all(stored["provenance"].get(key) == value for key, value in provenance.items())
    return same and all((output / name).exists() for name in stored["files"])


def _check_same_image(scan: Scan, chosen: int, output: Path) -> None:
    """A correction belongs to the image that it was drawn on."""
    if not (output / IMAGE_FILE).exists():
        return
    earlier = open_scan(output / IMAGE_FILE)
    order = earlier.grid.order_matching(scan.grid)
    if (
        order is None
        or earlier.frames != scan.frames
        or not np.allclose(order.apply(earlier.read(0, 0)), scan.read(chosen, 0))
    ):
        raise InputError(
            f"{output / SEGMENTATION_FILE} was corrected by hand on another image. Move it, or "
            "choose another output."
        )


@lru_cache(maxsize=1)
def _model(folder: ModelFolder, sha256: str, device: str, tta: bool) -> "Model":
    from nnunet_ext.inference.model import load_model

    return load_model(folder, device=device, tta=tta)


def _predicted(
    scan: Scan, chosen: int, folder: ModelFolder, options: Options, advance: Callable[[float], None]
) -> _Labels:
    from nnunet_ext.inference.segment import segment

    model = _model(folder, folder.sha256, options.device, options.tta)
    if not model.has_our_labels:
        raise InputError(
            f"the model's labels ({', '.join(folder.dataset['labels'])}) are not the LV, the "
            "myocardium and the RV. Name them lv, myo and rv in its dataset.json."
        )
    findings = [Finding("scan_kind", FAIL, misfit)] if (misfit := model.misfit(scan.grid)) else []
    bins = range(scan.bins) if options.respiratory_bin is None else [chosen]
    rows: list[dict[str, Any]] = []
    for each in sorted(bins, key=lambda each: each == chosen):
        segmentation, doubt = segment(
            model, scan, each, axes=options.axes, advance=lambda share: advance(share / len(bins))
        )
        rows.append({"bin": each} | measure_function(segmentation).values)
    return _Labels(
        segmentation,
        doubt,
        tuple(findings),
        tuple(sorted(rows, key=lambda row: row["bin"])),
        (f"Segmented on {model.device}.",),
    )


def _given(scan: Scan, chosen: int, file: Path, options: Options) -> _Labels:
    segmentation = read_segmentation(file, options.label_map, respiratory_bin=chosen)
    with about(file):
        segmentation = segmentation.matched_to(scan)
        if not segmentation.labelled_frames:
            raise InputError("the labels are empty.")
        check_label_order(segmentation)
    notes = []
    if file != Path(options.segmentation or ""):
        notes.append(f"Measured your corrected {SEGMENTATION_FILE}; no model was run.")
    if len(frames := segmentation.labelled_frames) < scan.frames:
        notes.append(f"ED and ES were chosen among the labelled frames, {frames}.")
    return _Labels(segmentation, notes=tuple(notes))


def _write_image(
    path: Path, scan: Scan, chosen: int, labels: Segmentation
) -> tuple[Series, Segmentation]:
    """Copy the image frame by frame, and keep what surrounds the heart."""
    heart = np.any(labels.labels, axis=0)
    box = tuple(slice(0, size) for size in scan.grid.shape)
    if heart.any() and not scan.grid.is_stack:
        box = bounding_box(heart, SURROUNDINGS_MM / scan.grid.spacing_mm)
    kept = []

    def frames() -> Iterator[np.ndarray]:
        for volume in scan.images(chosen):
            kept.append(volume[box].copy())
            yield volume

    acquisition, grid = scan.acquisition, scan.grid.cropped(box)
    annotations = {"stills": True} if acquisition.stills else None
    write_nifti(
        path,
        frames(),
        scan.grid,
        frames=scan.frames,
        frame_time_ms=acquisition.frame_time_ms,
        annotations=annotations,
    )
    near = Segmentation(labels.labels[:, *box], grid, labels.frame_time_ms)
    return Series(np.stack(kept), grid, acquisition).standard(), near.standard()


def _write_results(
    folder: Path,
    scan: Scan,
    chosen: int,
    labels: _Labels,
    options: Options,
    body: tuple[float | None, float | None],
    provenance: dict[str, Any],
) -> dict[str, Any]:
    acquisition, segmentation = scan.acquisition, labels.segmentation
    series, near = _write_image(folder / IMAGE_FILE, scan, chosen, segmentation)
    function = measure_function(
        replace(segmentation, frame_time_ms=None) if series.stills else segmentation,
        height_cm=body[0] or acquisition.height_cm,
        beat_ms=acquisition.beat_ms,
        weight_kg=body[1] or acquisition.weight_kg,
    )
    quality = assess(segmentation, function, doubt=labels.doubt, known=labels.findings)
    regional = measure_regional(series.pixels, near, function, strain=options.strain)
    bundled = (provenance["model"] or {}).get("name") == "bundled"
    metrics = {
        "format_version": FORMAT_VERSION,
        "quality": quality.verdict,
        "quality_findings": [asdict(finding) for finding in quality.findings],
        **function.values,
        **regional.values,
        "ed_frame": function.ed_frame,
        "es_frame": function.es_frame,
        "frames": scan.frames,
        "frame_time_ms": acquisition.frame_time_ms,
        "respiratory_bin": chosen if scan.bins > 1 else None,
        "notes": [*acquisition.notes, *labels.notes, *regional.remarks],
        "conventions": [*CONVENTIONS, *[BUNDLED_CONVENTION] * bundled],
        "provenance": provenance | {"grid": str(scan.grid)},
    }

    write_checked(folder / SEGMENTATION_FILE, segmentation)
    write_viewer_labels(folder)
    _write_tables(folder, function, regional, labels, acquisition.frame_time_ms)
    views, preview = views_of(series, near), None
    if options.movie:
        write_movie(folder / "movie.gif", views, acquisition.frame_time_ms)
    if options.meshes and segmentation.labelled_frames:
        from nnunet_ext.reporting.meshes import mesh_preview, write_meshes

        write_meshes(folder / "meshes", near)
        preview = mesh_preview(near)
    if options.dicom_seg:
        from nnunet_ext.reporting.dicom_export import write_dicom

        write_dicom(folder / "dicom", segmentation, acquisition.dicom, metrics)
    identity = acquisition.identity if options.identify else None
    write_report(
        folder / "report.html",
        metrics,
        function,
        views,
        regional,
        meshes=preview,
        identity=identity,
    )
    return metrics


def _write_tables(
    folder: Path,
    function: Function,
    regional: Regional,
    labels: _Labels,
    frame_time_ms: float | None,
) -> None:
    volumes = [
        {"frame": frame, "time_ms": frame_time_ms and frame * frame_time_ms}
        | {f"{name}_ml": curve[frame] for name, curve in function.curves_ml.items()}
        for frame in range(len(labels.segmentation))
    ]
    tables = {
        "volumes.csv": volumes,
        "respiratory_bins.csv": list(labels.other_bins) if len(labels.other_bins) > 1 else [],
        "segments.csv": regional.segment_rows() if regional.segments else [],
        "strain.csv": regional.strain_rows(),
    }
    for name, rows in tables.items():
        if rows:
            write_rows(folder / name, list(rows[0]), rows)
