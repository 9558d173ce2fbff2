"""From each subject's rows to the tables of a results section."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from nnunet_ext.evaluation.frames import EXTRA, FOUND, LEVELS, MISSING_CASE, Row
from nnunet_ext.evaluation.statistics import agreement, compare_methods
from nnunet_ext.evaluation.subjects import REFERENCE

ALL, POOLED = "all", "ED+ES"
GEOMETRIC = ("dice", "hd_mm", "hd95_mm", "assd_mm", "rvd_percent")
CLINICAL = tuple(
    f"{side}_{name}" for side in ("lv", "rv") for name in ("edv_ml", "esv_ml", "ef_percent")
)
MISMATCH, STROKE_VOLUMES = "myocardial_mismatch_percent", "lv_minus_rv_sv_ml"
_EMPTY = pd.DataFrame()


def _by_cohort(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    if not table.empty:
        yield ALL, table
        if table["cohort"].nunique() > 1:
            yield from table.groupby("cohort")


def _mean_and_sd(table: pd.DataFrame, columns: Iterable[str]) -> dict[str, float]:
    return {
        f"{column}_{kind}": getattr(table[column], how)()
        for column in columns
        for kind, how in (("mean", "mean"), ("sd", "std"))
    }


@dataclass(frozen=True)
class Evaluation:
    """``rows`` holds the tables of single measurements; the properties summarise them."""

    rows: dict[str, pd.DataFrame]
    methods: list[str]
    remarks: list[str]

    @classmethod
    def of(
        cls, subjects: Iterable[dict[str, list[Row]]], methods: list[str], remarks: list[str]
    ) -> "Evaluation":
        joined: dict[str, list[Row]] = {}
        for subject in subjects:
            for name, rows in subject.items():
                joined.setdefault(name, []).extend(rows)
        return cls(
            {name: pd.DataFrame(rows) for name, rows in joined.items() if rows}, methods, remarks
        )

    def table(self, name: str) -> pd.DataFrame:
        return self.rows.get(name, _EMPTY)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table that has rows, by the name of its CSV file."""
        names = ("summary", "slice_summary", "agreement", "consistency", "comparisons")
        return self.rows | {
            name: table for name in names if not (table := getattr(self, name)).empty
        }

    @cached_property
    def main_cases(self) -> pd.DataFrame:
        """ED and ES pooled; every scored frame of a subject for whom those are not known."""
        cases = self.table("cases")
        if cases.empty:
            return cases
        named = cases["phase"] != ""
        return cases[named | ~named.groupby(cases["subject"]).transform("any")]

    @cached_property
    def summary(self) -> pd.DataFrame:
        rows = []
        for cohort, cases in _by_cohort(self.table("cases")):
            named = cases[cases["phase"] != ""]
            phases = {POOLED: named, **dict(list(named.groupby("phase")))} | (
                {ALL: cases} if len(named) < len(cases) else {}
            )
            for phase, chosen in phases.items():
                for (method, structure), each in chosen.groupby(
                    ["method", "structure"], sort=False
                ):
                    keys = {
                        "method": method,
                        "cohort": cohort,
                        "phase": phase,
                        "structure": structure,
                    }
                    counts = {"n": len(each), "missed": int((each["status"] != FOUND).sum())}
                    rows.append(keys | counts | _mean_and_sd(each, GEOMETRIC))
        return pd.DataFrame(rows)

    @cached_property
    def slice_summary(self) -> pd.DataFrame:
        rows = []
        for cohort, slices in _by_cohort(self.table("slices")):
            both = pd.concat([slices, slices.assign(level=ALL)])
            both["level"] = pd.Categorical(both["level"], [*LEVELS, ALL])
            for (method, contour, level), each in both.groupby(
                ["method", "contour", "level"], observed=True
            ):
                drawn = each[each["status"] != EXTRA]
                good = drawn[drawn["good"]].add_prefix("good_")
                rows.append(
                    {
                        "method": method,
                        "cohort": cohort,
                        "contour": contour,
                        "level": level,
                        "n": len(drawn),
                    }
                    | {
                        "missed": int((drawn["status"] != FOUND).sum()),
                        "extra": len(each) - len(drawn),
                    }
                    | _mean_and_sd(drawn, ("dice", "apd_mm", "apd_pixels"))
                    | {"good_percent": 100 * drawn["good"].mean()}
                    | _mean_and_sd(good, ("good_apd_mm", "good_apd_pixels"))
                )
        return pd.DataFrame(rows)

    def paired(self, method: str, measure: str, among: pd.DataFrame | None = None) -> pd.DataFrame:
        """Per subject: ``measured``, ``reference``, ``cohort`` and ``missed``."""
        clinical = self.table("clinical") if among is None else among
        needs = ["lv_sv_ml", "rv_sv_ml"] if measure == STROKE_VOLUMES else [measure]
        if not set(needs) <= set(clinical):
            return _EMPTY
        own = clinical[clinical["method"] == method].set_index("subject")
        if measure == STROKE_VOLUMES:
            own = own[own["healthy"].eq(True)]
        other = (
            own[needs[-1]]
            if measure == STROKE_VOLUMES
            else clinical[clinical["method"] == REFERENCE].set_index("subject")[measure]
        )
        return (
            own[["cohort", "missed"]]
            .assign(measured=own[needs[0]], reference=other)
            .dropna(subset=["measured", "reference"])
        )

    @cached_property
    def agreement(self) -> pd.DataFrame:
        jobs = [(method, measure) for method in self.methods for measure in CLINICAL]
        jobs += [(method, STROKE_VOLUMES) for method in (REFERENCE, *self.methods)]
        return pd.DataFrame(
            {
                "method": method,
                "cohort": cohort,
                "measure": measure,
                "missed": int(pairs["missed"].sum()),
            }
            | agreement(pairs["measured"].to_numpy(float), pairs["reference"].to_numpy(float))
            for cohort, clinical in _by_cohort(self.table("clinical"))
            for method, measure in jobs
            if not (pairs := self.paired(method, measure, clinical)).empty
        )

    def _per_subject(self) -> Iterator[tuple[str, str, pd.DataFrame]]:
        """Each quantity that methods are compared on: what it is of, its column, and its rows."""
        for table, keys, columns in (
            (self.main_cases, ["structure"], GEOMETRIC),
            (self.table("slices"), ["contour", "level"], ("dice", "apd_mm")),
            (self.table("roughness"), ["structure"], ("roughness_percent",)),
        ):
            table = table[table["status"] != EXTRA] if "contour" in table else table
            for key, rows in table.groupby(keys, sort=False) if not table.empty else ():
                yield from ((" ".join(key), column, rows) for column in columns)
        if MISMATCH in self.table("clinical"):
            yield "myo", MISMATCH, self.table("clinical")

    @cached_property
    def consistency(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "method": method,
                "cohort": cohort,
                "structure": what,
                "measure": column,
                "n": each.count(),
                "mean": each.mean(),
                "sd": each.std(),
            }
            for what, column, rows in self._per_subject()
            if column in (MISMATCH, "roughness_percent")
            for cohort, chosen in _by_cohort(rows)
            for method, each in chosen.groupby("method", sort=False)[column]
        )

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        found: list[dict[str, Any]] = []
        for what, column, rows in self._per_subject():
            for cohort, chosen in _by_cohort(rows) if rows["method"].nunique() > 1 else ():
                wide = chosen.pivot_table(column, "subject", "method", sort=False).dropna()
                keys = {"cohort": cohort, "structure": what, "measure": column}
                # The reference joins the ANOVA only for the pairs that it is part of.
                methods = wide.drop(columns=REFERENCE, errors="ignore")
                if len(wide) and methods.shape[1] > 1:
                    found += [keys | row for row in compare_methods(methods)]
                if len(wide) and REFERENCE in wide and methods.shape[1]:
                    pairs = compare_methods(wide[[REFERENCE, *methods]])
                    found += [keys | row for row in pairs if row["method"] == REFERENCE]
        return pd.DataFrame(found)

    def problems(self) -> list[str]:
        """What was missing or missed, in words."""
        lines, cases = list(self.remarks), self.table("cases")
        for (method, status), rows in (
            cases[cases["status"] != FOUND].groupby(["method", "status"]) if not cases.empty else ()
        ):
            names = rows["case"].unique()
            what = (
                f"{len(names)} missing case(s)"
                if status == MISSING_CASE
                else f"{len(rows)} {status} structure(s)"
            )
            lines.append(
                f"{method}: {what}, scored as Dice 0: "
                f"{', '.join(names[:8])}{', ...' * (len(names) > 8)}."
            )
        clinical = self.table("clinical")
        for method, rows in (
            clinical[clinical["missed"]].groupby("method") if not clinical.empty else ()
        ):
            lines.append(
                f"{method}: {len(rows)} subject(s) lack a structure at ED or ES, "
                "which counts as 0 mL."
            )
        return lines

    def headlines(self) -> list[str]:
        lines = []
        for method in self.methods:
            parts = []
            if not self.main_cases.empty:
                means = (
                    self.main_cases[self.main_cases["method"] == method]
                    .groupby("structure")["dice"]
                    .mean()
                )
                parts.append(
                    "Dice " + ", ".join(f"{name} {value:.3f}" for name, value in means.items())
                )
            if not (pairs := self.paired(method, "lv_ef_percent")).empty:
                error = (pairs["measured"] - pairs["reference"]).abs().mean()
                parts.append(f"LV EF mean absolute error {error:.2f} points")
            lines.append(f"{method}: {'; '.join(parts)}")
        return lines + self.problems()
