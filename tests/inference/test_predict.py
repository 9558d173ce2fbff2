import json
import shutil
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import RELEASED_MODEL, command
from dynamic_network_architectures.architectures.unet import ResidualEncoderUNet
from nnunetv2.imageio.nibabel_reader_writer import NibabelIO
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from scipy.ndimage import uniform_filter
from scipy.spatial.transform import Rotation
from stock_models import stock_model

from nnunet_ext.evaluation.overlap import dice
from nnunet_ext.imaging.components import keep_largest, largest_component
from nnunet_ext.imaging.geometry import Grid
from nnunet_ext.imaging.heart_axes import TYPICAL_AXES, Reorientation
from nnunet_ext.imaging.io.label_files import read_segmentation
from nnunet_ext.imaging.io.scans import write_series
from nnunet_ext.imaging.labels import LV, MYO, RV
from nnunet_ext.imaging.resampling import resample_image
from nnunet_ext.inference.bundled import BUNDLED_MODEL
from nnunet_ext.inference.model import load_model
from nnunet_ext.inference.model_folder import ModelFolder
from nnunet_ext.inference.on_device import by_spreading, sampler
from nnunet_ext.inference.segment import segment
from nnunet_ext.inference.shades import Shades
from nnunet_ext.inference.stacks import View
from nnunet_ext.networks.streamlining import streamline


def labels_of(series, folder=BUNDLED_MODEL):
    return segment(load_model(ModelFolder.find(folder)), series)[0].labels


@pytest.mark.parametrize(
    ("folder", "mirroring"),
    [(BUNDLED_MODEL, "--no-tta"), (RELEASED_MODEL, "--tta")],
    ids=["bundled", "released"],
)
def test_stock_command_runs_our_models_and_agrees_with_ours(folder, mirroring, cine, cli, tmp_path):
    box = slice(4, 8), slice(0, 68), slice(0, 72)
    write_series(
        tmp_path / "in/a_0000.nii.gz",
        replace(cine[0], pixels=cine[0].pixels[::2, *box], grid=cine[0].grid.cropped(box)),
    )
    options = "-f", "all", "-device", "cpu", "-npp", 1, "-nps", 1
    command(
        "nnUNetv2_predict_from_modelfolder",
        "-i",
        tmp_path / "in",
        "-o",
        tmp_path / "stock",
        "-m",
        folder,
        *options,
    ).ok()
    cli("predict", "-i", tmp_path / "in", "-o", tmp_path / "ours", "-m", folder, mirroring).ok()
    stock, ours = (
        read_segmentation(tmp_path / name / "a.nii.gz").labels for name in ("stock", "ours")
    )
    assert min(dice(ours == label, stock == label) for label in (LV, MYO, RV)) > 0.98


def test_a_heart_off_centre_and_wider_than_a_patch_is_whole(cine):
    series, truth = cine
    margins = (0, 0), (0, 0), (0, 70), (70, 0)
    pixels, labels = (np.pad(each[[0]], margins) for each in (series.pixels, truth.labels))
    grid = Grid.from_steps(
        pixels.shape[1:], series.grid.steps_mm * [[1], [1.5], [1.5]], np.zeros(3)
    )
    found = labels_of(replace(series, pixels=pixels, grid=grid))
    assert np.ptp(np.nonzero(labels)[3]) * 3 > 144
    assert dice(found[:, 4:9] > 0, labels[:, 4:9] > 0) > 0.85


@pytest.mark.parametrize("folder", [BUNDLED_MODEL, RELEASED_MODEL], ids=["bundled", "released"])
def test_the_box_grows_when_the_first_look_saw_only_part(folder, cine, monkeypatch):
    margins = (0, 0), (0, 0), (40, 40), (40, 40)
    pixels = np.pad(cine[0].pixels[[0]], margins, mode="edge")
    series = replace(cine[0], pixels=pixels, grid=Grid(pixels.shape[1:], cine[0].grid.affine))
    expected = labels_of(series, folder)
    assert dice(expected > 0, np.pad(cine[1].labels[[0]], margins) > 0) > 0.8
    monkeypatch.setattr(
        "nnunet_ext.inference.cine._scout", lambda *_: (slice(70, 74), slice(70, 74))
    )
    monkeypatch.setattr(
        "nnunet_ext.inference.stacks._scout",
        lambda model, series, *_: View(
            model, series, np.array([60, 60]), np.array([64, 64]), Shades.of(model, series.pixels)
        ),
    )
    assert dice(labels_of(series, folder) > 0, expected > 0) > 0.97


def test_largest_component_keeps_a_wall_that_narrows_between_thick_slices():
    y, x = np.indices((40, 40)) - 20
    radius = np.hypot(y, x)
    labels = np.array([(radius < r) * MYO - (radius < r - 3) for r in (8, 17, 18)], dtype=np.uint8)
    expected = labels.copy()
    labels[0, 0, 0], labels[0, 0, 39] = MYO, LV
    np.testing.assert_array_equal(keep_largest(labels, thick_slices=True), expected)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_code_in_a_checkpoint_is_not_run(cine_files, cli, tmp_path):
    model = shutil.copytree(BUNDLED_MODEL, tmp_path / "model")
    torch.save({"network_weights": Trap(tmp_path / "ran")}, model / "fold_all/checkpoint_final.pth")
    cli("predict", "-i", cine_files[0], "-o", tmp_path / "out", "-m", model).refused("code")
    assert not (tmp_path / "ran").exists()


def test_folds_devices_and_outputs(cine, cli, tmp_path):
    model = shutil.copytree(BUNDLED_MODEL, tmp_path / "model")
    for fold in (0, 1):
        shutil.copytree(model / "fold_all", model / f"fold_{fold}")
    write_series(tmp_path / "in/a.nii.gz", replace(cine[0], pixels=cine[0].pixels[:1]))
    arguments = "predict", "-i", tmp_path / "in", "-m", model, "-o"
    assert "fold 0 1," in cli(*arguments, tmp_path / "two", "-f", 0, 1).ok()
    cli(*arguments, tmp_path / "one", "-f", "all").ok()
    assert (tmp_path / "one/a.nii.gz").read_bytes() == (tmp_path / "two/a.nii.gz").read_bytes()
    assert nib.load(tmp_path / "one/a.nii.gz").shape == (72, 68, 12)
    cli(*arguments, tmp_path / "out", "-f", 3).refused("fold_3")
    cli(*arguments, tmp_path / "out", "-device", "cuda:99").refused("cuda:99")
    cli(*arguments, tmp_path / "in").refused("would be replaced")


@pytest.mark.parametrize(
    ("patch", "spacing"), [([48, 48], [1.7, 1.7]), ([8, 48, 48], [7, 2.4, 2.4])], ids=["2d", "3d"]
)
def test_stock_models_give_what_stock_nnunet_gives(patch, spacing, cine, cli, tmp_path):
    model = stock_model(tmp_path / "model", patch, spacing, ["background", "dim", "mid", "bright"])
    write_series(tmp_path / "a.nii.gz", replace(cine[0], pixels=cine[0].pixels[[0, 4]]))
    cli("predict", "-i", tmp_path / "a.nii.gz", "-o", tmp_path / "ours", "-m", model).ok()
    ours = read_segmentation(tmp_path / "ours/a.nii.gz")

    cli("split", tmp_path / "a.nii.gz", "-o", tmp_path / "phases").ok()
    predictor = nnUNetPredictor(use_mirroring=False, device=torch.device("cpu"), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(model), [0])
    for file in (tmp_path / "phases").glob("*.nii.gz"):
        image, properties = NibabelIO().read_images([str(file)])
        NibabelIO().write_seg(
            predictor.predict_single_npy_array(image, properties),
            str(tmp_path / file.name.replace("_0000", "")),
            properties,
        )
    options = "--image", tmp_path / "a.nii.gz", "--labels", "dim=1,mid=2,bright=3"
    cli("merge", tmp_path, "-o", tmp_path / "stock.nii.gz", *options).ok()
    stock = read_segmentation(tmp_path / "stock.nii.gz")
    assert ours.label_set.values == stock.label_set.values == {"dim": 4, "mid": 5, "bright": 6}
    assert min(dice(ours.labels == label, stock.labels == label) for label in (4, 6)) > 0.98


@pytest.mark.parametrize(
    "key", ["preprocessor_name", "resampling_fn_data", "resampling_fn_probabilities"]
)
def test_a_models_own_preprocessing_is_refused_and_not_ignored(key, cine_files, cli, tmp_path):
    model = stock_model(tmp_path / "model", [80, 80], [2, 2], ["background", "rv", "myo", "lv"])
    plans = json.loads((model / "plans.json").read_text())
    for configuration in plans["configurations"].values():
        configuration[key] = "their_own"
    (model / "plans.json").write_text(json.dumps(plans))
    outcome = cli("predict", "-i", cine_files[0], "-o", tmp_path / "out", "-m", model)
    outcome.refused(key, "their_own", "nnUNetv2_predict")


def test_a_stock_model_in_acdc_order_is_translated_and_5d_goes_bin_by_bin(cine, cli, tmp_path):
    model = stock_model(tmp_path / "model", [80, 80], [2, 2], ["background", "RV", "MLV", "LVC"])
    pixels = np.stack([cine[0].pixels[:3], cine[0].pixels[3:6]])
    nib.save(nib.Nifti1Image(pixels.T, cine[0].grid.affine), tmp_path / "a.nii")
    for name, options in (("all", []), ("one", ["--bin", 1])):
        assert (
            "lv=1,myo=2,rv=3"
            in cli(
                "predict", "-i", tmp_path / "a.nii", "-o", tmp_path / name, "-m", model, *options
            ).ok()
        )
    every, one = (nib.load(tmp_path / name / "a.nii.gz").get_fdata().T for name in ("all", "one"))
    np.testing.assert_array_equal(every[1], one)
    assert pixels[every == LV].mean() > pixels[every == RV].mean()


@pytest.mark.parametrize("reoriented", [False, True])
def test_a_5d_scan_is_measured_where_it_lies_and_as_it_grows(reoriented, cli, tmp_path):
    """Nested balls, off centre, that the model finds by their brightness in any orientation."""
    grid = Grid.centred((50, 56, 60), 2.5 * np.eye(3)[::-1], np.zeros(3))
    centres = np.array([[22, 25, 36], [25, 25, 36]]).reshape(2, 1, 3, 1, 1, 1)
    distance_mm = 2.5 * np.linalg.norm(np.indices(grid.shape) - centres, axis=2)
    radii_mm = np.array([[16, 12, 22], [16, 13, 20]])  # by bin and frame; the last outgrows the box
    pixels = (1.8 * (2 - distance_mm / radii_mm[..., None, None, None])).clip(0.01)
    nib.save(nib.Nifti1Image(pixels.T, grid.affine), tmp_path / "a.nii")
    Reorientation.along(TYPICAL_AXES, grid).save(tmp_path / "turn.json")
    names = ["background", "rv", "myo", "lv"]
    options = {"scheme": "NoNormalization", "reoriented": reoriented}
    model = stock_model(tmp_path / "model", [16] * 3, [2.5] * 3, names, **options)
    arguments = "-m", model, "--transform", tmp_path / "turn.json"

    cli("predict", "-i", tmp_path / "a.nii", "-o", tmp_path / "out", *arguments).ok()
    found = nib.load(tmp_path / "out/a.nii.gz").get_fdata().T
    seen = uniform_filter(uniform_filter(pixels, 3, axes=(2, 3, 4)), 3, axes=(2, 3, 4))
    for labels, image in zip(found.reshape(6, -1), seen.reshape(6, -1), strict=True):
        assert dice(labels > 0, image > 0.2) > 0.98

    cli("analyze", tmp_path / "a.nii", "-o", tmp_path / "result", *arguments).ok()
    bins = pd.read_csv(tmp_path / "result/respiratory_bins.csv")
    largest_ml = 4 / 3 * np.pi * radii_mm.max(axis=1) ** 3 / 1000
    np.testing.assert_allclose(bins["lv_edv_ml"], largest_ml, rtol=0.1)


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("norm", ["Batch", "Instance"])
@pytest.mark.parametrize("affine", [True, False])
@torch.no_grad()
def test_streamlining_changes_nothing_that_a_residual_encoder_computes(rank, norm, affine):
    torch.manual_seed(0)
    conv, norm = (getattr(torch.nn, f"{name}{rank}d") for name in ("Conv", f"{norm}Norm"))
    options = {"conv_bias": True, "norm_op": norm, "nonlin": torch.nn.LeakyReLU}
    options |= {"norm_op_kwargs": {"affine": affine}, "nonlin_kwargs": {}}
    network = ResidualEncoderUNet(1, 2, [4, 8], conv, 3, [1, 2], 1, 4, 1, **options)
    for each in network.parameters():
        each += 0.1 * torch.randn_like(each)
    network(3 * torch.rand(2, 1, *[8] * rank))  # gives batch normalisation statistics to fold
    image = torch.rand(2, 1, *(8, 12, 10)[:rank])
    expected = network.eval()(image)
    streamline(network)
    torch.testing.assert_close(network(image), expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_components_for_the_gpu_agree_with_scipy(seed):
    mask = np.random.default_rng(seed).random((9, 20, 21)) < 0.1
    np.testing.assert_array_equal(by_spreading(mask, torch.device("cpu")), largest_component(mask))


@pytest.mark.parametrize("seed", range(5))
def test_resampling_in_pytorch_agrees_with_simpleitk(seed):
    rng = np.random.default_rng(seed)
    source, target = (
        Grid.centred(
            rng.integers(8, 20, 3),
            Rotation.random(random_state=rng).as_matrix() * rng.uniform(1, 2, (3, 1)),
            rng.normal(0, 2, 3),
        )
        for _ in range(2)
    )
    volume = rng.random(source.shape)
    expected = resample_image(volume, source, target)
    assert 0 < np.count_nonzero(expected) < expected.size
    found = sampler(source, target, torch.device("cpu"))(torch.from_numpy(volume).float()[None])[0]
    np.testing.assert_allclose(found, expected, atol=1e-4)
