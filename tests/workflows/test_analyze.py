import json
import shutil
import subprocess
import sysconfig
from collections import Counter
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from conftest import command, saved
from dicom_writer import datasets, flat, write
from shapely import Polygon

from nnunet_ext import Grid, cohort, read_series
from nnunet_ext.imaging.geometry import AxisOrder
from nnunet_ext.imaging.io.label_files import read_segmentation, write_segmentation
from nnunet_ext.imaging.io.scans import write_series
from nnunet_ext.imaging.labels import LV, MYO, RV
from nnunet_ext.imaging.series import Acquisition
from nnunet_ext.measures.volumes import measure_function
from nnunet_ext.workflows.analyze import analyze
from nnunet_ext.workflows.phantom.heart import END_SYSTOLE

VOLUMES = [f"{side}_{name}_ml" for side in ("lv", "rv") for name in ("edv", "esv")] + ["lv_mass_g"]


def measured(tmp_path, series, labels, **options):
    image, file = saved(tmp_path / "in", series, labels)
    return analyze(image, tmp_path / "out", segmentation=file, **options)


def true_values(heart):
    volumes = [
        measure(phase) for measure in (heart.lv_ml, heart.rv_ml) for phase in (0, END_SYSTOLE)
    ]
    return [*volumes, 1.05 * heart.myocardium_ml()]


def test_volumes_match_the_analytic_values_within_one_percent(phantom, isotropic, tmp_path):
    metrics = measured(tmp_path, *isotropic, height_cm=180, weight_kg=80)
    assert [metrics[key] for key in VOLUMES] == pytest.approx(true_values(phantom.heart), rel=0.01)
    assert metrics["lv_ef_percent"] == pytest.approx(
        100 * phantom.heart.ejection_fraction, rel=0.01
    )
    assert (metrics["ed_frame"], metrics["es_frame"], metrics["quality"]) == (0, 4, "pass")
    assert metrics["lv_edv_ml_per_m2"] == pytest.approx(metrics["lv_edv_ml"] / 2, abs=1e-3)
    assert metrics["lv_cardiac_output_l_per_min"] == pytest.approx(
        metrics["lv_sv_ml"] / 0.9 * 60 / 1000, abs=1e-3
    )


def test_what_was_not_drawn_or_is_not_known_is_null(cine, tmp_path):
    series, truth = cine
    labels = np.where(truth.labels == RV, 0, truth.labels)
    labels[[1, 2, 3]], labels[5:], labels[4][labels[4] == MYO] = 0, truth.ignore, 0
    metrics = measured(
        tmp_path, replace(series, acquisition=Acquisition()), replace(truth, labels=labels)
    )
    assert metrics["lv_ef_percent"] == measure_function(truth).values["lv_ef_percent"]
    for key in (
        "rv_edv_ml",
        "rv_ef_percent",
        "myocardial_mismatch_percent",
        "lv_peak_filling_rate_ml_per_s",
        "lv_edv_ml_per_m2",
    ):
        assert metrics[key] is None
    assert pd.read_csv(tmp_path / "out/volumes.csv")["lv_ml"].dropna().index.tolist() == [0, 4]


def test_partly_contoured_stack_gives_no_volumes(cine, tmp_path):
    labels = cine[1].labels.copy()
    labels[:, 7] = cine[1].ignore
    metrics = measured(tmp_path, cine[0], replace(cine[1], labels=labels))
    assert metrics["lv_edv_ml"] is None and metrics["quality"] == "fail"


def test_labels_of_another_image_or_order_are_refused(cine, cine_files, cli, tmp_path):
    truth = cine[1]
    shifted = truth.grid.cropped((slice(1, 13), slice(0, 68), slice(0, 72)))
    swapped = replace(truth, labels=np.uint8([0, 3, 2, 1])[truth.labels])
    arguments = (
        "analyze",
        cine_files[0],
        "-o",
        tmp_path / "out",
        "--segmentation",
        tmp_path / "l.nii.gz",
    )
    for labels, words in (
        (replace(truth, labels=truth.labels[:7]), "7 frame(s)"),
        (replace(truth, grid=shifted), "another position"),
        (swapped, "label order"),
    ):
        write_segmentation(tmp_path / "l.nii.gz", labels)
        cli(*arguments).refused(words)
        assert not (tmp_path / "out").exists()
    cli(*arguments, "--labels", "LV=3; myo=2; RV=1").ok()


def test_model_gives_the_same_numbers_however_the_scan_was_saved(cine, cine_files, tmp_path):
    series, plain = cine[0], analyze(cine_files[0], tmp_path / "plain")
    assert plain["lv_ef_percent"] == pytest.approx(
        measure_function(cine[1]).values["lv_ef_percent"], abs=8
    )
    order = AxisOrder((2, 0, 1), (True, True, False))
    turned = replace(
        series,
        pixels=np.roll(order.apply(series.pixels), 3, axis=0) * 0.37 - 50,
        grid=series.grid.reordered(order),
    )
    write_series(tmp_path / "turned.nii", turned)
    for scan, ed in (
        (tmp_path / "turned.nii", 3),
        (write(tmp_path / "dicom", flat(datasets(series))), 0),
    ):
        metrics = analyze(scan, tmp_path / "other")
        assert [metrics[key] for key in VOLUMES] == pytest.approx(
            [plain[key] for key in VOLUMES], rel=0.01
        )
        assert metrics["ed_frame"] == (plain["ed_frame"] + ed) % 10


def test_no_heart_and_a_long_axis_view_never_pass(phantom, cine, cli, tmp_path):
    noise = np.random.default_rng(0).rayleigh(50, cine[0].pixels.shape).astype(np.int16)
    for series in (
        replace(cine[0], pixels=noise),
        phantom.render(phantom.four_chamber_grid(96), 10)[0],
    ):
        write_series(tmp_path / "scan.nii", series)
        assert "Quality: fail" in cli("analyze", tmp_path / "scan.nii", "-o", tmp_path / "out").ok()
        assert "Do not use these numbers" in (tmp_path / "out/report.html").read_text()


def test_patient_is_named_only_on_request_and_stays_text(cine, cine_files, cli, tmp_path):
    images = flat(datasets(cine[0]))
    for image in images:
        image.PatientName = "<script>Doe"
    arguments = (
        "analyze",
        write(tmp_path / "Doe", images),
        "-o",
        tmp_path / "out",
        "--segmentation",
        cine_files[1],
    )
    cli(*arguments).ok()
    for name in ("report.html", "metrics.json"):
        assert not any(
            word in (tmp_path / "out" / name).read_text()
            for word in ("/Doe/", ">Doe", ";Doe", "ID4711", "20240229")
        )
    cli(*arguments, "--identify").ok()
    assert "&lt;script&gt;Doe" in (tmp_path / "out/report.html").read_text()


def test_a_full_disk_leaves_no_results(cine_files, cli, tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("nnunet_ext.reporting.report.write_visuals", full)
    cli("analyze", cine_files[0], "-o", tmp_path / "out", "--segmentation", cine_files[1]).refused(
        "No space"
    )
    assert not (tmp_path / "out").exists()


def experts_ef_percent(folder):
    """From the areas of Sunnybrook's contours. Images count from 1, in slices of 20 frames."""
    areas = Counter()
    for file in folder.glob("*-icontour-manual.txt"):
        frame = (int(file.name.split("-")[2]) - 1) % 20
        areas[frame] += Polygon(np.loadtxt(file)).area
    edv, esv = sorted(areas.values(), reverse=True)
    return 100 - 100 * esv / edv


def analysed(study, folder):
    command("nnunet-ext", "analyze", study, "-o", folder, env={}).ok()
    metrics = json.loads((folder / "metrics.json").read_text())
    assert metrics["quality"] != "fail"
    return metrics


KNOWN_MISS = pytest.mark.xfail(
    strict=True,
    reason="31.5 for 25.5: at ED the model counts a basal slice that the experts do not",
)


@pytest.mark.parametrize(
    ("study", "contours"),
    [pytest.param("201", "SC-HF-I-2", marks=KNOWN_MISS), ("401", "SC-HF-I-5")],
)
def test_held_out_cines_give_the_experts_ef_without_any_variable(study, contours, data, tmp_path):
    metrics = analysed(data / f"sunnybrook/dicoms/SCD0000{study}.zip", tmp_path)
    expected = experts_ef_percent(data / "sunnybrook/contourfiles" / contours / "i-contours")
    assert metrics["lv_ef_percent"] == pytest.approx(expected, abs=5)


def test_a_study_of_a_series_per_slice_gives_the_volumes_of_its_label_file(data, tmp_path):
    metrics = analysed(data / "siemens/patient1.zip", tmp_path)
    image = nib.load(tmp_path / "segmentation.nii.gz")
    voxels = (np.asarray(image.dataobj) == LV).sum(axis=(0, 1, 2))
    assert image.shape[2:] == (6, 25) and image.header.get_zooms()[2] == pytest.approx(
        17.7, abs=0.2
    )
    voxel_ml = abs(np.linalg.det(image.affine)) / 1000
    assert metrics["lv_edv_ml"] == pytest.approx(voxels.max() * voxel_ml, abs=0.01)
    assert 45 < metrics["lv_ef_percent"] < 75  # it has no expert labels


def test_further_structures_one_slice_and_a_mouse_go_through_a_cohort(pair, tmp_path):
    series, truth = read_series(pair[0][0]), read_segmentation(pair[0][1])
    five = truth.labels.copy()
    five[:, 0, :2, :3], five[:, 4, 0, ::5] = 7, 9
    box = slice(5, 6), slice(0, 36), slice(0, 36)
    small = Grid(series.grid.shape, np.diag([1 / 14] * 3 + [1]) @ series.grid.affine)
    for name, pixels, labels, grid in (
        ("five", series.pixels, five, series.grid),
        ("slice", series.pixels[:, *box], truth.labels[:, *box], series.grid.cropped(box)),
        ("mouse", series.pixels, truth.labels, small),
    ):
        for suffix, voxels in (("", pixels), ("_gt", labels)):
            nib.save(nib.Nifti1Image(voxels.T, grid.affine), tmp_path / f"{name}{suffix}.nii")
    lines = (f"{name}.nii,{name}_gt.nii" for name in ("five", "slice", "mouse"))
    (tmp_path / "m.csv").write_text("\n".join(["image,labels", *lines]))
    names = {"lv": 1, "myo": 2, "rv": 3, "la": 7, "papillary": 9}
    five, one, mouse = cohort(tmp_path / "m.csv", tmp_path / "out", label_map=names, workers=1)

    la_ml = pd.read_csv(tmp_path / "out/five/volumes.csv")["la_ml"]
    assert la_ml.tolist() == pytest.approx([6 * series.grid.voxel_ml] * 5, rel=1e-3)
    assert one["lv_edv_ml"] is None and one["lv_ed_area_cm2"] == pytest.approx(
        (truth.labels[0, 5] == LV).sum() * 0.45**2, rel=1e-3
    )
    assert mouse["lv_edv_ml"] == pytest.approx(five["lv_edv_ml"] / 14**3, rel=2e-3)
    assert f"{mouse['lv_edv_ml']:.4f}" in (tmp_path / "out/index.html").read_text()
    assert (
        "lv_cm2" in analyze(tmp_path / "slice.nii", segmentation=tmp_path / "slice_gt.nii").curves
    )


def test_held_out_real_scan_with_its_height_and_weight(data, tmp_path):
    folder = shutil.copytree(data / "acdc/training/patient005", tmp_path / "patient005")
    metrics = analyze(folder / "patient005_frame01.nii.gz", tmp_path / "out")
    truth = read_segmentation(folder / "patient005_frame01_gt.nii.gz", {1: RV, 2: MYO, 3: LV})
    found = pd.read_csv(tmp_path / "out/volumes.csv")["lv_ml"][0]
    assert found == pytest.approx(truth.counts[..., LV].sum() * truth.grid.voxel_ml, rel=0.08)
    assert metrics["body_surface_area_m2"] and metrics["lv_ef_percent"] is None


def test_the_users_files_in_the_output_folder_survive(cine, cine_files, cli, tmp_path):
    scan = write(tmp_path / "dicom", flat(datasets(cine[0])))
    arguments = "analyze", scan, "-o", tmp_path, "--segmentation", cine_files[1], "--dicom-seg"
    (tmp_path / "volumes.csv").write_text("mine")
    cli(*arguments).refused("volumes.csv")
    (tmp_path / "volumes.csv").unlink()
    cli(*arguments).ok()
    cli(*arguments[:-1]).ok()
    assert len(list(scan.iterdir())) == 120


def test_prospective_gating_takes_the_heart_rate_from_the_header(cine, cine_files, tmp_path):
    images = flat(datasets(cine[0]))
    for image in images:
        image.NominalInterval = 1200
    metrics = analyze(write(tmp_path / "in", images), tmp_path / "out", segmentation=cine_files[1])
    assert metrics["heart_rate_bpm"] == 50 and "75%" in metrics["notes"][0]


def test_a_reader_that_closes_the_pipe_does_not_lose_the_result(cine_files, tmp_path):
    program = Path(sysconfig.get_path("scripts"), "nnunet-ext")
    with subprocess.Popen(
        [program, "analyze", cine_files[0], "-o", tmp_path], stdout=subprocess.PIPE
    ) as run:
        run.stdout.close()
    assert run.returncode == 0 and (tmp_path / "report.html").exists()
