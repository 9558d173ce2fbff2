"""An evaluation as one self-contained HTML page."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from nnunet_ext.evaluation.tables import ALL, POOLED, Evaluation
from nnunet_ext.reporting.pages import data_url, number, write_page

_SECTIONS = {
    "summary": "Geometric accuracy",
    "agreement": "Clinical agreement",
    "consistency": "Physiological and temporal consistency",
    "slice_summary": "Contours by level",
    "comparisons": "Methods compared, with the subject as the unit",
}
_CAPITALS = "lv rv hd hd95 assd rvd apd icc sem edv esv ef sv anova f"
_WORDS = {"mm": "(mm)", "ml": "(mL)", "percent": "(%)", "pixels": "(pixels)", "dice": "Dice"}
_WORDS |= {word: word.upper() for word in _CAPITALS.split()}


def _title(key: str) -> str:
    return " ".join(_WORDS.get(word, word) for word in key.removesuffix("_mean").split("_"))


def _cell(row: Mapping[str, Any], column: str) -> str:
    value = row[column]
    if not isinstance(value, float):
        return _title(value) if column == "measure" else str(value)
    if column.endswith("_p") and value < 0.001:
        return "< 0.001"
    digits = (
        3
        if column.endswith("_p") or column.startswith(("dice", "icc", "pearson", "mean_diff"))
        else 2
    )
    spread = row.get(column.removesuffix("mean") + "sd") if column.endswith("mean") else None
    return number(value, digits) + (
        "" if pd.isna(spread) else f"\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}{spread:.{digits}f}"
    )


def write_evaluation_report(
    path: Path, evaluation: Evaluation, figures: Mapping[str, Path]
) -> None:
    sections, tables = [], evaluation.tables
    for name, title in _SECTIONS.items():
        if name in tables:
            columns = [
                column for column in tables[name] if column != "sd" and not column.endswith("_sd")
            ]
            main: list[list[str]] = []
            rest: list[list[str]] = []
            for row in tables[name].to_dict("records"):
                is_main = row["cohort"] == ALL and row.get("phase", POOLED) in (POOLED, ALL)
                (main if is_main else rest).append([_cell(row, column) for column in columns])
            sections.append((title, name, list(map(_title, columns)), main, rest))
    pictures = {caption: data_url(file.read_bytes(), "png") for caption, file in figures.items()}
    write_page(
        path,
        "evaluation.html",
        sections=sections,
        pictures=pictures,
        problems=evaluation.problems(),
    )
