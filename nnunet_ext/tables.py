"""CSV files as people and spreadsheets save them, and as spreadsheets can safely open them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnunet_ext.errors import InputError
from nnunet_ext.files import atomic, require

if TYPE_CHECKING:
    import pandas as pd

SEPARATORS = ",;\t|"
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
ALIASES = {
    "subject": ("subject_id", "id", "case", "case_id", "name", "patient", "patient_id"),
    "image": ("images", "scan", "scans", "path", "file", "image_path"),
    "labels": ("label", "segmentation", "mask", "labels_path", "label_path"),
    "label_map": (),
    "cohort": ("group",),
    "ed": ("ed_frame", "ed_phase"),
    "es": ("es_frame", "es_phase"),
    "height_cm": ("height",),
    "weight_kg": ("weight",),
}
_EMPTY = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_YES, _NO = {"1", "y", "yes", "true", "t", "x"}, {"0", "n", "no", "false", "f"}


@dataclass(frozen=True)
class Row:
    """One line of a table. An absent column and an empty cell both read as None."""

    file: Path
    line: int
    cells: Mapping[str, str]

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.file}, line {self.line}: {problem}")

    def text(self, column: str) -> str | None:
        value = self.cells.get(column, "")
        return None if value.lower() in _EMPTY else value

    def required(self, column: str) -> str:
        if not self.cells.get(column):
            raise self.error(f"the {column} cell is empty.")
        return self.cells[column]

    def path(self, column: str) -> Path:
        """A path, relative to the table's folder."""
        return self.file.parent / Path(self.required(column).replace("\\", "/")).expanduser()

    def optional_path(self, column: str) -> Path | None:
        return self.path(column) if self.text(column) else None

    def number(self, column: str) -> float | None:
        if (value := self.text(column)) is None:
            return None
        if not re.fullmatch(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?", value):
            raise self.error(f"{column} is {value!r}; expected a plain number.")
        return float(value.replace(",", "."))

    def index(self, column: str) -> int | None:
        if (value := self.number(column)) is None:
            return None
        if value < 0 or not value.is_integer():
            raise self.error(f"{column} is {value:g}; expected a whole number, 0 or more.")
        return int(value)

    def flag(self, column: str) -> bool | None:
        if (value := self.text(column)) is None:
            return None
        if value.lower() not in _YES | _NO:
            raise self.error(f"{column} is {value!r}; expected yes or no.")
        return value.lower() in _YES


def read_text(path: Path) -> str:
    try:
        return require(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8').") from None


def _squeezed(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    """The rows below the first line that names all ``required`` columns."""
    text = read_text(path)
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}.") from None
        for start, (_, header) in enumerate(lines):
            columns = _find_columns(path, header, [*required, *optional])
            if set(required) <= set(columns):
                return _rows(path, header, columns, lines[start + 1 :])
    raise InputError(f"{path}: no header line names the columns {', '.join(required)}.")


def _find_columns(path: Path, header: list[str], wanted: Sequence[str]) -> dict[str, int]:
    names, columns = [_squeezed(cell) for cell in header], {}
    for column in wanted:
        spellings = (_squeezed(name) for name in (column, *ALIASES.get(column, ())))
        if found := next((name for name in spellings if name in names), None):
            if names.count(found) > 1:
                raise InputError(f"{path}: two columns are named {column}.")
            columns[column] = names.index(found)
    return columns


def _rows(
    path: Path, header: list[str], columns: dict[str, int], lines: list[tuple[int, list[str]]]
) -> list[Row]:
    rows = []
    cohorts: dict[str, str] = {}
    for number, cells in lines:
        if not any(cells) or cells == header or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        named = {name: cells[index] for name, index in columns.items() if index < len(cells)}
        if "cohort" in named:  # "Control" and "control." are one cohort, spelt as it first was
            key = unicodedata.normalize("NFKC", named["cohort"]).casefold().rstrip(".")
            named["cohort"] = cohorts.setdefault(key, named["cohort"])
        row = Row(path, number, named)
        if any(cells[len(header) :]):
            raise row.error("more cells than the header has. Put quotes round a cell with commas.")
        rows.append(row)
    if not rows:
        raise InputError(f"{path} has no rows below its header.")
    return rows


def as_text(value: Any) -> Any:
    """Keep a spreadsheet from running a cell as a formula."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS)
    return f"'{value}" if is_formula else value


def write_rows(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write a CSV file in which None and NaN are empty cells."""

    def cell(value: Any) -> Any:
        if isinstance(value, float):
            return "" if value != value else f"{value:.6g}"
        return as_text(value)

    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(map(as_text, columns))
        writer.writerows([cell(row.get(column)) for column in columns] for row in rows)


def write_table(path: Path, table: "pd.DataFrame") -> None:
    write_rows(path, list(table.columns), table.to_dict("records"))
