"""The CUDA path against the CPU's: on a GPU where there is one, and on a simulated one."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import saved
from simulated_gpu import simulated_gpu
from stock_models import stock_model

from nnunet_ext.evaluation.overlap import dice
from nnunet_ext.imaging.heart_axes import TYPICAL_AXES, Reorientation
from nnunet_ext.imaging.io.label_files import read_segmentation
from nnunet_ext.imaging.io.scans import write_series
from nnunet_ext.networks.ofnet import OFNet
from nnunet_ext.plugin.cine.partial_labels import PartialLabelLoss
from nnunet_ext.plugin.optimizer import ConvMuon
from nnunet_ext.workflows.phantom.cohorts import key_slices_only


@pytest.fixture(params=["simulated", "real"])
def gpu(request):
    if request.param == "real" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return simulated_gpu if request.param == "simulated" else nullcontext


def assert_same_labels(gpu, cli, tmp_path, *arguments, output="", least=0.99):
    for device in ("cpu", "cuda"):
        with gpu() if device == "cuda" else nullcontext():
            said = cli(*arguments, "-o", tmp_path / device / output, "-device", device).ok()
        assert f"on {device}" in said
    first, second = (
        read_segmentation(next((tmp_path / device).glob("*.nii.gz"))).labels
        for device in ("cpu", "cuda")
    )
    assert len(np.unique(first)) > 2
    for label in np.unique(first):
        assert dice(first == label, second == label) > least


def test_the_simulation_fails_where_cuda_would():
    with simulated_gpu() as ran:
        there = torch.ones(2, device="cuda") + torch.ones(2).to("cuda")
        assert there[:1].device.type == "cuda" and there.cpu().numpy().tolist() == [2, 2]
        with pytest.raises(RuntimeError):
            there + torch.ones(2)
        with pytest.raises(TypeError):
            np.asarray(there)
    assert "add" in ran


def test_the_bundled_model(gpu, cine, cli, tmp_path):
    box = slice(5, 7), slice(0, 68), slice(0, 72)
    series = replace(cine[0], pixels=cine[0].pixels[::2, *box], grid=cine[0].grid.cropped(box))
    write_series(tmp_path / "a.nii", series)
    assert_same_labels(gpu, cli, tmp_path, "predict", "-i", tmp_path / "a.nii")


def test_the_bundled_model_on_a_whole_heart(gpu, isotropic, cli, tmp_path):
    write_series(tmp_path / "a.nii", replace(isotropic[0], pixels=isotropic[0].pixels[:1]))
    assert_same_labels(gpu, cli, tmp_path, "predict", "-i", tmp_path / "a.nii", least=0.97)


@pytest.mark.parametrize("patch", [[48, 48], [32, 32, 32]], ids=["2d", "3d"])
def test_stock_models_in_tiles_and_along_the_hearts_axes(gpu, patch, isotropic, cli, tmp_path):
    names = ["background", "myo", "rv", "lv"]
    turns = len(patch) == 3
    model = stock_model(tmp_path / "model", patch, [3] * len(patch), names, reoriented=turns)
    series = replace(isotropic[0], pixels=isotropic[0].pixels[:2])
    write_series(tmp_path / "a.nii", series)
    Reorientation.along(TYPICAL_AXES, series.grid).save(tmp_path / "turn.json")
    options = "-m", model, "--transform", tmp_path / "turn.json"
    assert_same_labels(
        gpu, cli, tmp_path, "predict", "-i", tmp_path / "a.nii", *options, least=0.98
    )


@pytest.mark.parametrize("across", ["slices", "phases"])
def test_the_fast_engine(gpu, across, isotropic, cli, tmp_path):
    series, truth = isotropic
    drawn = key_slices_only(truth, [0])
    if across == "phases":
        drawn = replace(drawn, labels=np.concatenate([truth.labels[:1], drawn.labels[1:]]))
    arguments = "propagate", across, *saved(tmp_path, series, drawn), "--engine", "fast"
    assert_same_labels(gpu, cli, tmp_path, *arguments, output="a.nii.gz", least=0.999)
    cli(*arguments[:-2], "-o", tmp_path / "a.nii", "-device", "cuda").refused("--engine fast")


@pytest.mark.parametrize("full_gradient", [False, True])
def test_a_training_step_in_mixed_precision(gpu, full_gradient, cine):
    windows = torch.from_numpy(cine[0].pixels[:5, 4:7, 18:50, 24:56] / 1000).float().transpose(0, 1)
    windows[0] = windows[0, 2].clone()  # a still among moving windows
    target = torch.tensor(cine[1].labels[2, 4:7, None, 18:50, 24:56])

    def losses(device):
        torch.manual_seed(0)
        network = OFNet(widths=(8,) * 5, full_gradient=full_gradient).to(device)
        optimizer = ConvMuon(network.parameters(), 1e-2, 0)
        for _ in range(3):
            optimizer.zero_grad()
            with torch.autocast(device, enabled=device == "cuda"):
                loss = PartialLabelLoss()(network(windows.to(device)), target.to(device))
            loss.backward()
            optimizer.step()
            yield loss.item()

    expected = list(losses("cpu"))
    with gpu():
        assert list(losses("cuda")) == pytest.approx(expected, abs=0.02)
    assert expected[-1] < expected[0] - 0.05
