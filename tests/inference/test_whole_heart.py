"""Scans that are no short-axis stacks, through the bundled model and with no option."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from nnunet_ext import analyze
from nnunet_ext.errors import InputError
from nnunet_ext.evaluation.overlap import dice
from nnunet_ext.imaging.geometry import Grid
from nnunet_ext.imaging.heart_axes import Reorientation, axes_from_labels
from nnunet_ext.imaging.io.label_files import read_segmentation
from nnunet_ext.imaging.io.scans import read_series, write_series
from nnunet_ext.imaging.labels import LV, RV
from nnunet_ext.imaging.resampling import series_on
from nnunet_ext.imaging.series import Series
from nnunet_ext.inference.model import load_model
from nnunet_ext.inference.segment import segment


@pytest.fixture(scope="module")
def true_axes(isotropic):
    return axes_from_labels(isotropic[1].labels[0], isotropic[1].grid)


def degrees(one, other):
    return np.degrees(np.arccos((one * other).sum(axis=-1).clip(-1, 1)))


def test_a_volume_over_time_is_measured_on_its_own_grid(isotropic, cli, tmp_path):
    series, truth = isotropic
    write_series(tmp_path / "a.nii", replace(series, pixels=series.pixels[::2]))
    cli("analyze", tmp_path / "a.nii", "-o", tmp_path / "out").ok()
    found = read_segmentation(tmp_path / "out/segmentation.nii.gz").on(series.grid).labels
    assert dice(found == LV, truth.labels[::2] == LV) > 0.9
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    volumes = (truth.labels[::2] == LV).sum(axis=(1, 2, 3))
    assert metrics["lv_ef_percent"] == pytest.approx(100 * np.ptp(volumes) / volumes.max(), abs=4)
    assert metrics["quality"] != "fail"


@pytest.mark.parametrize("seed", range(2))
def test_the_axes_are_found_in_any_pose(seed, isotropic, true_axes):
    series, truth = isotropic
    turn = Rotation.random(random_state=seed).as_matrix()
    grid = Grid.centred(series.grid.shape, series.grid.steps_mm @ turn, np.zeros(3))
    found, doubt = segment(load_model(tta=False), Series(series.pixels[:1], grid))
    assert degrees(doubt.axes, true_axes @ turn).max() < 15
    assert dice(found.labels[0] == LV, truth.labels[0] == LV) > 0.9


@pytest.mark.parametrize("axis", [1, 3], ids=["axial", "sagittal"])
def test_a_stack_along_the_scanners_axes_is_resliced(axis, isotropic):
    series, truth = isotropic
    pixels, labels = (
        each[:1].take(range(0, 68, 2), axis) for each in (series.pixels, truth.labels)
    )
    steps = series.grid.steps_mm * (1 + np.eye(3)[axis - 1])[:, None]
    grid = Grid.from_steps(pixels.shape[1:], steps, series.grid.affine[:3, 3])
    found, doubt = segment(load_model(tta=False), Series(pixels, grid))
    assert grid.is_stack and doubt.axes is not None
    assert dice(found.labels == LV, labels == LV) > 0.9
    assert dice(found.labels == RV, labels == RV) > 0.75


def test_a_thin_short_axis_stack_that_breath_holds_have_sheared_is_not(phantom):
    series, _ = phantom.render(phantom.cine_grid(12, 72, 2.0).resized((20, 72, 72)), 1)
    pixels = np.stack([np.roll(each, z - 10, -1) for z, each in enumerate(series.pixels[0])])
    grid = Grid(series.grid.shape, np.diag([2, 2, 4.5, 1]))
    found, doubt = segment(load_model(tta=False), Series(pixels[None], grid))
    assert doubt.axes is None and found.shown[0, :, 0].sum() > 10


def test_a_real_sheared_stack_is_read_as_it_was_acquired(data):
    file = data / "acdc/training/patient094/patient094_frame01.nii.gz"
    assert segment(load_model(tta=False), file)[1].axes is None


def test_reorient_needs_only_the_image_and_a_transform_is_followed(
    isotropic, true_axes, cine_files, cli, tmp_path
):
    write_series(tmp_path / "a.nii", replace(isotropic[0], pixels=isotropic[0].pixels[:1]))
    for name, options in (("b", ()), ("c", ("--short-axis", cine_files[0]))):
        cli("reorient", tmp_path / "a.nii", "-o", tmp_path / f"{name}.nii", *options).ok()
        axes = Reorientation.load(tmp_path / f"{name}_transform.json").axes
        assert degrees(axes, true_axes).max() < 15
    _, doubt = segment(load_model(tta=False), tmp_path / "a.nii", axes=axes)
    np.testing.assert_array_equal(doubt.axes, axes)


def test_a_volume_without_a_heart_is_refused_with_the_next_step(cli, tmp_path):
    pixels = np.random.default_rng(0).random((1, 32, 32, 32), np.float32)
    write_series(
        tmp_path / "a.nii", Series(pixels, Grid(pixels.shape[1:], np.diag([3, 3, 3, 1.0])))
    )
    cli("analyze", tmp_path / "a.nii", "-o", tmp_path / "out").refused("no heart", "--short-axis")


def axial_stack(isotropic, every):
    series, truth = isotropic
    pixels, labels = (each[:1, ::every] for each in (series.pixels, truth.labels))
    steps = series.grid.steps_mm * [[every], [1], [1]]
    return Series(pixels, Grid.from_steps(pixels.shape[1:], steps, np.zeros(3))), labels


def test_a_real_thick_axial_stack_is_not_taken_for_the_short_axis(data):
    cine = read_series(data / "sunnybrook/dicoms/SCD0000301.zip")
    cine = replace(cine, pixels=cine.pixels[:1].astype(np.float32))
    own = analyze(cine)
    centre = cine.grid.to_patient(np.argwhere(own.segmentation.labels[0] == LV).mean(axis=0))
    grid = Grid.centred((20, 160, 160), np.diag([1.4, 1.4, 7])[::-1], centre)
    found = analyze(series_on(cine, grid)).segmentation
    expected_ml = own.segmentation.counts[..., LV].sum() * cine.grid.voxel_ml
    assert found.counts[..., LV].sum() * grid.voxel_ml == pytest.approx(expected_ml, rel=0.12)


def test_a_thick_stack_follows_given_axes_and_needs_review(isotropic, true_axes):
    series, labels = axial_stack(isotropic, 3)
    assert series.grid.spacing_mm[0] > 6.5
    result = analyze(series, axes=true_axes)
    assert dice(result.segmentation.labels == LV, labels == LV) > 0.88
    assert "slice_distance" in [each["check"] for each in result["quality_findings"]]


def test_axes_that_a_stack_is_too_coarse_to_follow_are_refused(isotropic, true_axes):
    with pytest.raises(InputError, match="not along the given axes"):
        analyze(axial_stack(isotropic, 6)[0], axes=true_axes)


def test_a_volume_that_is_blank_from_below_the_base_does_not_pass(isotropic, true_axes):
    series, truth = isotropic
    height = series.grid.to_patient(np.indices(series.grid.shape).reshape(3, -1).T) @ true_axes[0]
    height = height.reshape(series.grid.shape)
    kept = height < np.percentile(height[truth.labels[0] == LV], 65)
    for pixels, lacks in ((series.pixels[:1] * kept, True), (series.pixels[:1], False)):
        reasons = [f["reason"] for f in analyze(replace(series, pixels=pixels))["quality_findings"]]
        assert any("may lack the base" in each for each in reasons) == lacks
