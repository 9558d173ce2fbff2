"""All the rows that one subject adds to an evaluation's tables."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnunet_ext.errors import InputError, about
from nnunet_ext.evaluation.frames import (
    LEVELS,
    MISSING_CASE,
    Row,
    slice_levels,
    slice_scores,
    volume_scores,
)
from nnunet_ext.evaluation.pairing import Subject
from nnunet_ext.imaging.io import read_segmentation
from nnunet_ext.imaging.label_order import check_label_order
from nnunet_ext.imaging.labels import LV, MYO, STRUCTURES, LabelMap
from nnunet_ext.imaging.series import MIN_CINE_FRAMES, Segmentation
from nnunet_ext.measures.volumes import (
    ed_and_es,
    mismatch_percent,
    roughness_percent,
    volume_curves,
)

REFERENCE = "reference"
Curves = dict[str, np.ndarray]


@dataclass(frozen=True)
class Scoring:
    reference_map: LabelMap | None = None
    prediction_map: LabelMap | None = None
    clinical_only: bool = False

    def __call__(self, subject: Subject) -> dict[str, list[Row]]:
        """Rows by table: cases, slices, clinical, curves, areas and roughness."""
        references = {
            case: labels.standard()
            for case, labels in _read(subject.references, self.reference_map).items()
        }
        frames = [
            (case, frame) for case, labels in references.items() for frame in range(len(labels))
        ]
        truth = _joined([_measured(labels) for labels in references.values()])
        phases = ed_and_es(truth["lv"]) or ed_and_es(_drawn_lv(references))
        landmarks = {
            frames[index]: name for index, name in zip(phases or (), ("ED", "ES"), strict=False)
        }

        tables: dict[str, list[Row]] = defaultdict(list)

        def add(table: str, method: str, rows: Iterator[Row], **keys: object) -> None:
            facts = {"method": method, "subject": subject.name, "cohort": subject.cohort}
            tables[table] += [keys | row | facts for row in rows]

        add("clinical", REFERENCE, _clinical(truth, phases, truth), healthy=subject.healthy)
        for method, files in {REFERENCE: {}, **subject.predictions}.items():
            predictions = references if method == REFERENCE else _read(files, self.prediction_map)
            if self.clinical_only:
                if method != REFERENCE:
                    curves = _joined([volume_curves(each) for each in predictions.values()])
                    add(
                        "clinical",
                        method,
                        _clinical(curves, ed_and_es(curves["lv"]), truth),
                        healthy=subject.healthy,
                    )
                continue
            if files and not set(files) & set(references):
                raise InputError(
                    f"{next(iter(files.values()))} and {next(iter(references))} do not match "
                    "file for file. To compare volumes alone, pass --clinical-only."
                )
            matched = {}
            for case, reference in references.items():
                matched[case] = predicted = _matched(
                    predictions.get(case), reference, files.get(case)
                )
                for table, rows in _over_time(
                    predicted, reference, is_reference=method == REFERENCE
                ).items():
                    add(table, method, iter(rows), case=case)
                for frame in (
                    set(reference.labelled_frames) - set(reference.propagated_frames)
                    if method != REFERENCE
                    else ()
                ):
                    scorers = {"cases": volume_scores} | (
                        {"slices": slice_scores} if reference.grid.is_stack else {}
                    )
                    for table, scorer in scorers.items():
                        absent = {} if case in predictions else {"status": MISSING_CASE}
                        extra = {"phase": landmarks.get((case, frame), "")} | absent
                        scores = (
                            row | extra for row in scorer(reference, frame, predicted.labels[frame])
                        )
                        add(table, method, scores, case=case, frame=frame)
            if method != REFERENCE:
                curves = _joined([_all_voxels(each) for each in matched.values()])
                add("clinical", method, _clinical(curves, phases, truth), healthy=subject.healthy)
        return dict(tables)


def _read(files: Mapping[str, Path], label_map: LabelMap | None) -> dict[str, Segmentation]:
    found = {}
    for case, file in files.items():
        found[case] = read_segmentation(file, label_map)
        with about(file):
            check_label_order(found[case])
    return found


def _matched(
    predicted: Segmentation | None, reference: Segmentation, file: Path | None
) -> Segmentation:
    if predicted is None:
        return Segmentation(np.zeros_like(reference.labels), reference.grid)
    try:
        if len(predicted) != len(reference):
            raise InputError(
                f"it has {len(predicted)} frame(s) and its reference {len(reference)}."
            )
        return predicted.on(reference.grid)
    except InputError as error:
        raise InputError(
            f"{file}: {error} To compare volumes across grids, pass --clinical-only."
        ) from None


def _measured(labels: Segmentation) -> Curves:
    curves = volume_curves(labels)
    for curve in curves.values():
        curve[list(labels.propagated_frames)] = np.nan
    return curves


def _drawn_lv(references: Mapping[str, Segmentation]) -> np.ndarray:
    """Enough to tell ED from ES in a partly contoured stack, though it is no volume."""
    sizes = []
    for labels in references.values():
        counts = labels.counts[..., LV].sum(axis=1).astype(float)
        counts[[*np.flatnonzero(counts == 0), *labels.propagated_frames]] = np.nan
        sizes.append(counts)
    return np.concatenate(sizes)


def _all_voxels(labels: Segmentation) -> Curves:
    """A prediction's volumes, in which a missed structure is 0 and so stays in every mean."""
    return {
        name: labels.counts[..., label].sum(axis=1) * labels.grid.voxel_ml
        for name, label in STRUCTURES.items()
    }


def _joined(parts: list[Curves]) -> Curves:
    return {
        name: np.concatenate([part[name] for part in parts] or [np.empty(0)]) for name in STRUCTURES
    }


def _clinical(curves: Curves, phases: tuple[int, int] | None, truth: Curves) -> Iterator[Row]:
    """One row, with the measures for which the reference has volumes."""
    row: Row = {"missed": False}
    for name in STRUCTURES:
        if np.isfinite(truth[name]).sum() < 2:
            continue
        ed, es = curves[name][list(phases)] if phases else (math.nan, math.nan)
        if curves is not truth:
            ed, es = np.nan_to_num([ed, es])
            row["missed"] |= not (ed and es)
        if name == "myo":
            row["myocardial_mismatch_percent"] = mismatch_percent(ed, es) if ed + es else 200.0
        else:
            row |= {f"{name}_edv_ml": ed, f"{name}_esv_ml": es, f"{name}_sv_ml": ed - es}
            row[f"{name}_ef_percent"] = 100 * (ed - es) / ed if ed else 0.0
    if len(row) > 1:
        yield row


def _over_time(
    labels: Segmentation, reference: Segmentation, *, is_reference: bool
) -> dict[str, list[Row]]:
    """Volume curves, their roughness, and area curves in the middle slice of each level."""
    areas = reference.counts[..., LV : MYO + 1].sum(axis=-1)
    if len(labels) < MIN_CINE_FRAMES or not areas.any():
        return {}
    curves = _measured(labels) if is_reference else _all_voxels(labels)
    tables: dict[str, list[Row]] = {
        "curves": [
            {"frame": frame, "structure": name, "volume_ml": value}
            for name, curve in curves.items()
            for frame, value in enumerate(curve)
            if np.isfinite(value)
        ],
        "roughness": [
            {"structure": name, "roughness_percent": value}
            for name, curve in curves.items()
            if np.isfinite(value := roughness_percent(curve))
        ],
        "areas": [],
    }
    widest = areas[areas.sum(axis=1).argmax()]
    levels, pixel_mm2 = slice_levels(widest), reference.grid.spacing_mm[1:].prod()
    for index, level in enumerate(LEVELS if reference.grid.is_stack else ()):
        if (members := np.flatnonzero((levels == index) & (widest > 0))).size:
            z = int(members[(len(members) - 1) // 2])
            tables["areas"] += [
                {
                    "frame": frame,
                    "level": level,
                    "structure": name,
                    "area_mm2": labels.counts[frame, z, label] * pixel_mm2,
                }
                for name, label in (("lv", LV), ("myo", MYO))
                for frame in range(len(labels))
                if not is_reference
                or (labels.drawn[frame, z, label - 1] and frame not in labels.propagated_frames)
            ]
    return tables
