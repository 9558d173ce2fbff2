"""The figures of both papers, from an evaluation's tables."""

from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from nnunet_ext.evaluation.frames import LEVELS
from nnunet_ext.evaluation.statistics import agreement
from nnunet_ext.evaluation.subjects import REFERENCE
from nnunet_ext.evaluation.tables import CLINICAL, MISMATCH, STROKE_VOLUMES, Evaluation
from nnunet_ext.files import file_name
from nnunet_ext.imaging.labels import STRUCTURES, TITLES

STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # journals want editable text
    "text.parse_math": False,  # names of cohorts and methods stay text
}
PAGE_WIDTH_INCHES, DPI = 7.2, 300
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's
MARKERS = "so^DvP*X"
_GEOMETRIC = {
    "dice": "Dice",
    "assd_mm": "ASSD (mm)",
    "hd_mm": "Hausdorff distance (mm)",
    "rvd_percent": "Relative volume difference (%)",
}


def new_figure(rows: int, columns: int, row_inches: float = 2.3) -> tuple[Figure, np.ndarray]:
    # Fixed margins: a layout engine would double the time that a figure takes.
    height = rows * row_inches + 0.3
    figure = Figure((PAGE_WIDTH_INCHES, height))
    margins = {
        "left": 0.085,
        "right": 0.98,
        "bottom": 0.45 / height,
        "top": 1 - 0.6 / height,
        "wspace": 0.44,
        "hspace": 0.55,
    }
    return figure, figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins)


def save(figure: Figure, folder: Path, name: str) -> Path:
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})
    figure.savefig(folder / f"{name}.png", dpi=DPI, pil_kwargs={"compress_level": 2})
    return folder / f"{name}.png"


class _Figures:
    def __init__(self, evaluation: Evaluation) -> None:
        self.evaluation = evaluation
        cohorts = {
            name
            for table in evaluation.rows.values()
            for name in table["cohort"].fillna("").unique()
        }
        self.markers = dict(zip(sorted(cohorts), cycle(MARKERS if len(cohorts) > 1 else "o")))
        self.colours = {REFERENCE: "#333333", **dict(zip(evaluation.methods, cycle(PALETTE)))}

    def all(self) -> Iterator[tuple[str, str, Figure]]:
        evaluation = self.evaluation
        if not evaluation.main_cases.empty:
            yield "geometric", "Geometric accuracy, ED and ES pooled", self.geometric()
        for number, method in enumerate(evaluation.methods, start=1):
            suffix = f"_{number}_{file_name(method)}" if len(evaluation.methods) > 1 else ""
            if pairs := {m: p for m in CLINICAL if not (p := evaluation.paired(method, m)).empty}:
                yield (
                    f"bland_altman{suffix}",
                    f"Bland-Altman plots: {method} minus reference",
                    self.clinical(method, pairs, self.bland_altman),
                )
                yield (
                    f"correlation{suffix}",
                    f"{method} against the reference",
                    self.clinical(method, pairs, self.correlation),
                )
        if MISMATCH in evaluation.table("clinical"):
            yield (
                "myocardial_mismatch",
                "Myocardial volume mismatch between ED and ES",
                self.mismatch(),
            )
        if pairs := {
            m: p for m in self.colours if not (p := evaluation.paired(m, STROKE_VOLUMES)).empty
        }:
            yield (
                "stroke_volumes",
                "LV against RV stroke volume in healthy subjects",
                self.stroke_volumes(pairs),
            )
        if not (areas := evaluation.table("areas")).empty:
            case = areas["case"].iloc[0]
            yield (
                "area_curves",
                f"Areas over the cycle in {case}",
                self.areas(areas[areas["case"] == case]),
            )

    def legend(self, figure: Figure, methods: list[str]) -> Figure:
        handles = {
            m: Line2D([], [], color=self.colours[m], lw=2) for m in methods if len(methods) > 1
        }
        cohorts = {
            c: Line2D([], [], color="#555", marker=m, ls="", ms=4)
            for c, m in self.markers.items()
            if len(self.markers) > 1
        }
        if entries := [*handles.items(), *cohorts.items()]:
            figure.legend(
                [h for _, h in entries],
                [f" {name}" for name, _ in entries],
                loc="upper center",
                ncols=min(len(entries), 7),
            )
        return figure

    def scatter(self, axes: Axes, x: Any, y: Any, rows: pd.DataFrame, method: str) -> None:
        for cohort, marker in self.markers.items():
            chosen = (rows["cohort"].fillna("") == cohort).to_numpy()
            axes.plot(
                np.asarray(x)[chosen],
                np.asarray(y)[chosen],
                marker,
                ms=3,
                mew=0,
                alpha=0.7,
                color=self.colours[method],
            )

    def box(
        self, axes: Axes, rows: pd.DataFrame, column: str, place: float, width: float, method: str
    ) -> None:
        rows = rows[rows["method"] == method].dropna(subset=column)
        axes.boxplot(
            rows[column],
            positions=[place],
            widths=width,
            showfliers=False,
            manage_ticks=False,
            medianprops={"color": "k"},
        )
        jitter = np.random.default_rng(0).uniform(-0.35, 0.35, len(rows)) * width
        self.scatter(axes, place + jitter, rows[column], rows, method)

    def geometric(self) -> Figure:
        cases, methods = self.evaluation.main_cases, self.evaluation.methods
        structures = [name for name in STRUCTURES if name in set(cases["structure"])]
        figure, grid = new_figure(2, 2)
        width = 0.75 / len(methods)
        for axes, (column, title) in zip(grid.flat, _GEOMETRIC.items(), strict=True):
            for place, name in enumerate(structures):
                for index, method in enumerate(methods):
                    offset = (index - (len(methods) - 1) / 2) * width
                    self.box(
                        axes,
                        cases[cases["structure"] == name],
                        column,
                        place + offset,
                        0.8 * width,
                        method,
                    )
            axes.set_xticks(
                range(len(structures)), [TITLES[name].replace(" ", "\n", 1) for name in structures]
            )
            axes.set(
                ylabel=title,
                xlim=(-0.55, len(structures) - 0.45),
                visible=bool(cases[column].notna().any()),
            )
        return self.legend(figure, methods)

    def bland_altman(
        self,
        axes: Axes,
        pairs: pd.DataFrame,
        method: str,
        title: str,
        unit: str,
        names: tuple[str, str],
    ) -> None:
        a, b = pairs["measured"].to_numpy(float), pairs["reference"].to_numpy(float)
        found = agreement(a, b)
        self.scatter(axes, (a + b) / 2, a - b, pairs, method)
        for key, style in (("bias", "-"), ("lower_limit", "--"), ("upper_limit", "--")):
            axes.axhline(found.get(key, np.nan), color="#555", ls=style, lw=0.8)
        limits = (
            f" ({found['lower_limit']:.1f} to {found['upper_limit']:.1f})" if "icc" in found else ""
        )
        axes.set(
            title=f"{title}\nbias {found['bias']:.1f}{limits}",
            xlabel=f"Mean ({unit})",
            ylabel=f"{names[0]} - {names[1]} ({unit})",
        )

    def correlation(
        self,
        axes: Axes,
        pairs: pd.DataFrame,
        method: str,
        title: str,
        unit: str,
        names: tuple[str, str],
    ) -> None:
        a, b = pairs["measured"].to_numpy(float), pairs["reference"].to_numpy(float)
        found = agreement(a, b)
        self.scatter(axes, b, a, pairs, method)
        axes.axline((b.mean(), b.mean()), slope=1, color="#555", lw=0.8)
        scores = (
            f"\nICC {found['icc']:.3f}, SEM {found['sem']:.1f}, r {found['pearson_r']:.3f}"
            if "icc" in found
            else ""
        )
        axes.set(
            title=title + scores,
            xlabel=f"{names[1].capitalize() if names[1].islower() else names[1]} ({unit})",
            ylabel=f"{names[0]} ({unit})",
        )

    def clinical(self, method: str, pairs: dict[str, pd.DataFrame], plot: Any) -> Figure:
        figure, grid = new_figure(-(-len(pairs) // 3), 3)
        for axes, (measure, rows) in zip(grid.flat, pairs.items(), strict=False):
            side, name, unit = measure.split("_")
            plot(
                axes,
                rows,
                method,
                f"{side} {name}".upper(),
                "mL" if unit == "ml" else "%",
                ("Predicted", "reference"),
            )
        return self.legend(figure, [])

    def stroke_volumes(self, pairs: dict[str, pd.DataFrame]) -> Figure:
        figure, grid = new_figure(2, len(pairs))
        for column, (method, rows) in zip(grid.T, pairs.items(), strict=True):
            for axes, plot in zip(column, (self.bland_altman, self.correlation), strict=True):
                plot(axes, rows, method, method, "mL", ("LV SV", "RV SV"))
        return self.legend(figure, [])

    def mismatch(self) -> Figure:
        figure, ((axes,),) = new_figure(1, 1, 2.8)
        for place, method in enumerate(self.colours):
            self.box(axes, self.evaluation.table("clinical"), MISMATCH, place, 0.4, method)
        axes.set_xticks(range(len(self.colours)), list(self.colours))
        axes.set(ylabel="Myocardial mismatch (%)", xlim=(-0.6, len(self.colours) - 0.4))
        return self.legend(figure, [])

    def areas(self, rows: pd.DataFrame) -> Figure:
        figure, grid = new_figure(2, 3)
        for line, structure in zip(grid, ("myo", "lv"), strict=True):
            for axes, level in zip(line, LEVELS, strict=True):
                for method, curve in rows[
                    (rows["structure"] == structure) & (rows["level"] == level)
                ].groupby("method"):
                    axes.plot(
                        curve["frame"],
                        curve["area_mm2"],
                        "o" if method == REFERENCE else "-",
                        ms=3,
                        color=self.colours[str(method)],
                    )
                axes.set(title=f"{TITLES[structure]}, {level}", xlabel="Frame", ylabel="Area (mm²)")
                axes.locator_params(axis="x", integer=True)
        figure.legend(
            [Line2D([], [], color=c, lw=2) for c in self.colours.values()],
            [f" {m}" for m in self.colours],
            loc="upper center",
            ncols=7,
        )
        return figure


def draw_figures(evaluation: Evaluation, folder: Path) -> dict[str, Path]:
    """Write PNG and PDF files, and return the PNG files by caption."""
    with mpl.rc_context(STYLE):
        return {
            caption: save(figure, folder, name)
            for name, caption, figure in _Figures(evaluation).all()
        }
