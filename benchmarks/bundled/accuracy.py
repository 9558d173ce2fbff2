"""The bundled model on the subjects kept out of its training.

    python benchmarks/bundled/accuracy.py RAW_DATASET DATA PART... [--model FOLDER]

PART is acdc, stock, scanners, faults, volumes, radial, hvsmr, cines, steadiness or cine_volumes.
RAW_DATASET is the folder in nnUNet_raw that the model card's commands make.
"""

import argparse
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import make_extras
import nibabel as nib
import numpy as np
import other_scanners
import pandas as pd
from scipy import ndimage

from nnunet_ext.conversion.dataset import read_cases
from nnunet_ext.errors import InputError
from nnunet_ext.evaluation.overlap import dice
from nnunet_ext.imaging.geometry import Grid, bounding_box
from nnunet_ext.imaging.io.label_files import read_segmentation
from nnunet_ext.imaging.io.scans import read_series, write_series
from nnunet_ext.imaging.labels import LV, MYO, RV, VENTRICLES
from nnunet_ext.imaging.resampling import labels_on
from nnunet_ext.imaging.series import Series
from nnunet_ext.inference.model import load_model
from nnunet_ext.inference.model_folder import ModelFolder
from nnunet_ext.inference.segment import segment
from nnunet_ext.measures.measurement import measure
from nnunet_ext.measures.volumes import measure_function

VALUES = (
    "lv_edv_ml",
    "lv_esv_ml",
    "lv_ef_percent",
    "rv_edv_ml",
    "rv_esv_ml",
    "rv_ef_percent",
    "lv_mass_g",
)
DICE = [f"{name}_dice" for name in VENTRICLES.names]


@dataclass
class Trial:
    dataset: Path
    data: Path
    folder: ModelFolder

    def __post_init__(self):
        self.model = load_model(self.folder, tta=False)

    def subjects(self, source="acdc"):
        for case in read_cases(self.dataset):
            if case.fold is None and case.source == source:
                series = read_series(case.image(self.dataset)).standard()
                yield case.subject, series, read_segmentation(case.labels(self.dataset)).standard()

    def real_cines(self):
        for file in (
            *sorted(self.data.glob("sunnybrook/dicoms/*.zip")),
            self.data / "siemens/patient1.zip",
        ):
            yield file.stem, read_series(file).standard()

    def run(self, series, model=None):
        labels, doubt = segment(model or self.model, series)
        return labels, measure(series, labels, doubt=doubt, bundled=True)

    def score(self, name, series, truth, model=None):
        """One row. Labels on another grid are brought to the experts' for Dice."""
        found, measured = self.run(series, model)
        row = {"subject": name, "quality": measured.metrics["quality"]}
        row["checks"] = " ".join(sorted({each.check for each in measured.findings}))
        row |= overlaps(labels_on(found, truth.grid), truth)
        if not found.grid.is_stack:
            row["dice_in_volume"] = overlaps(found, labels_on(truth, found.grid))["dice"]
        expected = measure_function(truth).values
        for key in VALUES:
            row[f"{key}_error"] = (measured.values[key] or 0) - expected[key]
            if interval := measured.intervals.get(key):
                row[f"{key}_covered"] = interval[0] <= expected[key] <= interval[1]
                row[f"{key}_width"] = interval[1] - interval[0]
        errors = abs(row["lv_ef_percent_error"]) > 10 or abs(row["rv_ef_percent_error"]) > 15
        return row | {"bad": row["dice"] < 0.8 or errors}


def overlaps(found, truth):
    pairs = list(zip(found.labels, truth.labels, strict=True))
    each = [np.mean([dice(a == v, b == v) for a, b in pairs]) for v in (LV, MYO, RV)]
    return dict(zip(DICE, each, strict=True)) | {"dice": np.mean(each)}


def rounded(row, digits):
    return {key: round(float(value), digits) for key, value in row.items()}


def summarise(title, rows, worst=3):
    table = pd.DataFrame(rows)
    print(f"\n{title}: {len(table)} scans")
    print(table.filter(regex="dice").mean().round(4).to_dict())
    for key in VALUES:
        errors = table[f"{key}_error"]
        row = {"mean error": errors.abs().mean(), "bias": errors.mean(), "SD": errors.std()}
        if f"{key}_covered" in table:
            row["interval's width"] = table[f"{key}_width"].median()
            row["coverage"] = table[f"{key}_covered"].mean()
        print(" ", key, rounded(row, 2))
    print("  verdicts", table.groupby(["bad", "quality"]).size().to_dict())
    print(
        "  checks", table.checks.str.split().explode().groupby(table.bad).value_counts().to_dict()
    )
    shown = ["subject", *DICE, "lv_ef_percent_error", "rv_ef_percent_error", "quality", "checks"]
    print(
        table.nsmallest(worst, "dice")[shown].round(3).to_string(index=False, header=False),
        flush=True,
    )
    return table


def acdc(trial):
    """With the settings that whole cines get, with mirroring as stills get, and frame by frame."""
    subjects, mirrored = list(trial.subjects()), load_model(trial.folder)
    summarise("ACDC", [trial.score(*each) for each in subjects])
    summarise("ACDC, mirrored", [trial.score(*each, mirrored) for each in subjects])
    alone = [
        overlaps(
            segment(trial.model, replace(series, pixels=series.pixels[[t]]))[0],
            truth.of_frames([t]),
        )
        for _, series, truth in subjects
        for t in range(len(series))
    ]
    print("Each frame as a file of its own:", pd.DataFrame(alone).mean().round(4).to_dict())


def stock(trial):
    """ACDC through the stock command, with its default flags."""
    with tempfile.TemporaryDirectory() as folder:
        for name, series, _ in trial.subjects():
            write_series(Path(folder, f"in/{name}_0000.nii.gz"), series)
        line = "-i", f"{folder}/in", "-o", folder, "-m", trial.folder.path, "-f", "all"
        command = ["nnUNetv2_predict_from_modelfolder", *line, "-device", trial.model.device.type]
        subprocess.run(command, check=True, capture_output=True)
        rows = [
            overlaps(read_segmentation(Path(folder, f"{name}.nii.gz")).standard(), truth)
            for name, _, truth in trial.subjects()
        ]
    print("The stock command:", pd.DataFrame(rows).mean().round(4).to_dict())


def scanners(trial):
    rng, tables = np.random.default_rng(0), []
    for change in other_scanners.SCANNERS:
        rows = [
            trial.score(name, other_scanners.altered(series, change, rng), truth)
            for name, series, truth in trial.subjects()
        ]
        print(change.__name__, pd.DataFrame(rows).filter(regex="dice").mean().round(4).to_dict())
        tables += rows
    summarise("Simulated scanners", tables, 6)


def faults(trial):
    """Faults in the images: a middle slice of noise, and a scan that lacks its basal slice."""
    rng, spoiled, short = np.random.default_rng(0), [], []
    for _, series, truth in trial.subjects():
        areas = truth.counts[0, :, LV]
        used, pixels = np.flatnonzero(areas), series.pixels.astype(np.float32)
        middle = int(np.median(used))
        pixels[:, middle] = rng.uniform(0, pixels.max(), pixels[:, middle].shape)
        _, measured = trial.run(replace(series, pixels=pixels))
        error = abs(measured.values["lv_edv_ml"] / measure_function(truth).values["lv_edv_ml"] - 1)
        named = any(middle in each.as_json()["slices"] for each in measured.findings)
        spoiled.append((error <= 0.05, named))
        kept = (
            slice(0, used[-1])
            if areas[-3:].sum() > areas[:3].sum()
            else slice(used[0] + 1, len(areas))
        )
        grid = series.grid.cropped((kept, *(slice(0, size) for size in series.grid.shape[1:])))
        _, measured = trial.run(replace(series, pixels=series.pixels[:, kept], grid=grid))
        short.append(measured.metrics["quality"])
    print(
        "A slice of noise (EDV within 5 %, slice named):",
        pd.Series(spoiled).value_counts().to_dict(),
    )
    print("No basal slice:", pd.Series(short).value_counts().to_dict())


def volumes(trial, change=None):
    rows = []
    for index, (name, series, truth) in enumerate(trial.subjects()):
        rng = np.random.default_rng(index)
        series, truth = other_scanners.posed(series, truth, rng)
        volume = other_scanners.as_volume(series, truth, rng)
        volume = other_scanners.altered(volume, change, rng) if change else volume
        rows.append(trial.score(name, volume, truth))
    summarise("ACDC as axial volumes" + ", radial" * bool(change), rows)


def radial(trial):
    volumes(trial, other_scanners.radial)


def hvsmr(trial):
    """Real whole hearts of infants with severe malformations, enlarged by half."""
    for file in make_extras.hvsmr_files(trial.data / "hvsmr", kept_out=True)[0]:
        series = read_series(file.with_name(file.name.replace("label", "image")))
        truth = np.asarray(nib.load(file).dataobj).T
        grid = Grid.from_steps(series.grid.shape, 1.5 * series.grid.steps_mm, np.ones(3))
        try:
            found, measured = trial.run(Series(series.pixels, grid))
        except InputError:
            print(file.name, "no heart found")
            continue
        pools = np.isin(found.labels[0], (LV, RV))
        row = {
            "Dice of both ventricles' blood": dice(pools, np.isin(truth, (1, 2))),
            "share of the atria in them": pools[np.isin(truth, (3, 4))].mean(),
        }
        print(file.name, measured.metrics["quality"], rounded(row, 2))


def untidy(image):
    """Whether an image has a hole, a speck or a wall in pieces."""
    corners = np.ones((3, 3))
    if any(ndimage.label(image == value, corners)[1] > 1 for value in (LV, MYO, RV)):
        return True
    return any(
        (ndimage.binary_fill_holes(m) != m).any()
        for m in (image == LV, image == RV, np.isin(image, (LV, MYO)))
    )


def cines(trial):
    """Whole cines, with each frame's neighbours and without. Two of the five were trained on."""
    experts = {name: truth for name, _, truth in trial.subjects("sunnybrook")}
    for name, series in trial.real_cines():
        for stills in (False, True):
            scan = replace(series, acquisition=replace(series.acquisition, stills=stills))
            found, measured = trial.run(scan)
            values, wall = measure_function(found).values, found.counts[..., MYO].sum(axis=1)
            images = found.labels[found.shown.any(axis=-1)]
            images = images[:, *bounding_box(images.any(axis=0), 1)]
            row = {
                key: values[key]
                for key in (*VALUES, "lv_curve_roughness_percent", "rv_curve_roughness_percent")
            }
            row |= {
                "swing": 100 * np.ptp(wall) / wall.mean(),
                "untidy": 100 * np.mean(list(map(untidy, images))),
            }
            for structure in ("lv", "myo") if name in experts else ():
                value, truth = VENTRICLES[structure].value, experts[name]
                drawn = truth.drawn[..., value - 1]
                ours, theirs = (each.labels[drawn] == value for each in (found, truth))
                row[f"{structure}_dice"] = dice(ours, theirs)
                row[f"{structure}_on_their_slices"] = ours.sum() / theirs.sum()
                row[f"{structure}_in_all"] = (
                    found.counts[drawn.any(axis=1), :, value].sum() / theirs.sum()
                )
            print(
                name,
                "single frames" if stills else "aggregated",
                rounded(row, 3),
            )
            if not stills:
                print("   ", [(each.level, each.check) for each in measured.findings], flush=True)


def variants(series, labels, rng):
    pixels, box = series.pixels.astype(np.float32), bounding_box(labels.any(axis=0), (99, 22, 22))
    yield ndimage.rotate(pixels, 35, (2, 3), order=3).clip(0)
    yield np.rot90(pixels, 1, (2, 3))
    yield np.array([[ndimage.shift(each, (7.5, -4.3)) for each in f] for f in pixels]).clip(0)
    yield np.pad(pixels, ((0, 0), (0, 0), (41, 70), (90, 23)))
    yield pixels[:, *box]
    yield np.pad(pixels[:, *box], ((0, 0), (0, 0), (60, 60), (60, 60)))
    yield np.abs(
        pixels + 0.02 * np.percentile(pixels, 99) * rng.standard_normal(pixels.shape, np.float32)
    )


def steadiness(trial):
    """The range of the EFs and the mass when a cine is turned, moved, padded, cropped or noisy."""
    for name, series in trial.real_cines():
        found = [segment(trial.model, series)[0]]
        for pixels in variants(series, found[0].labels, np.random.default_rng(0)):
            grid = Grid(pixels.shape[1:], series.grid.affine)
            found.append(segment(trial.model, replace(series, pixels=pixels, grid=grid))[0])
        table = pd.DataFrame(measure_function(each).values for each in found)
        table = table[["lv_ef_percent", "rv_ef_percent", "lv_mass_g"]]
        print(name, (table.max() - table.min()).round(1).to_dict(), flush=True)


def cine_volumes(trial):
    for name, series in trial.real_cines():
        found, own = trial.run(series)
        _, measured = trial.run(other_scanners.as_volume(series, found, np.random.default_rng(0)))
        pairs = {key: (round(own.values[key], 1), round(measured.values[key], 1)) for key in VALUES}
        print(name, pairs, [(each.level, each.check) for each in measured.findings], flush=True)


if __name__ == "__main__":
    parts = (acdc, stock, scanners, faults, volumes, radial, hvsmr, cines, steadiness, cine_volumes)
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser()
    parser.add_argument("folders", nargs=2, type=Path)
    parser.add_argument("parts", nargs="+", choices=by_name)
    parser.add_argument("--model", type=Path)
    given = parser.parse_args()
    trial = Trial(*given.folders, ModelFolder.find(given.model))
    for part in given.parts:
        by_name[part](trial)
