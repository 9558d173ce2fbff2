"""Every trainer and planner through nnU-Net's own commands, for a step or two."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import RELEASED_MODEL, command, use_nnunet_folders
from medpy.metric import binary
from nnunetv2.run.run_training import get_trainer_from_args

from nnunet_ext.conversion.convert import convert
from nnunet_ext.conversion.free_running import convert_free_running
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.io.label_files import read_segmentation, write_segmentation
from nnunet_ext.imaging.labels import RV
from nnunet_ext.inference.model import load_model, read_checkpoint
from nnunet_ext.plugin.registry import RECIPES
from nnunet_ext.workflows.phantom.cohorts import write_cohort

CINE, FREE_RUNNING = "Dataset001_Cine", "Dataset002_FreeRunning"
ONE_STEP = {"num_epochs": 1, "num_iterations_per_epoch": 1, "num_val_iterations_per_epoch": 1}
CPU = torch.device("cpu")


@pytest.fixture(scope="module", autouse=True)
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("stock")
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_nnunet_folders(monkeypatch, root)
        manifest = write_cohort(
            root / "cine", range(2), frames=5, size=40, voxel_mm=2.8, dense=False
        )
        for file in (root / "cine/labels").glob("*.nii.gz"):  # nobody drew the RV, nor most slices
            labels = read_segmentation(file)
            kept = np.zeros_like(labels.labels)
            kept[:, 5] = labels.labels[:, 5] * (labels.labels[:, 5] != RV)
            write_segmentation(file, replace(labels, labels=kept, made_by=None))
        convert("cine", manifest, 1)
        manifest = write_cohort(
            root / "isotropic", range(3), isotropic=True, frames=5, size=32, voxel_mm=5, dense=False
        )
        convert_free_running(manifest, 2, configuration="native")
        yield root


def recipe_of(plans):
    return next(recipe for recipe in RECIPES.values() if recipe.plans == plans)


def plans_file(plans):
    dataset = CINE if recipe_of(plans).kind == "cine" else FREE_RUNNING
    return Path(os.environ["nnUNet_preprocessed"], dataset, f"{plans}.json")


def planned(plans, **changes):
    """Plan and preprocess once, and then shorten the schedule. Returns the plans as first made."""
    file, recipe = plans_file(plans), recipe_of(plans)
    planner, configuration = recipe.planner, recipe.configuration
    dataset = 1 if recipe.kind == "cine" else 2
    if not file.exists():
        verify = ["--verify_dataset_integrity"] * (planner == "OFNetPlannerSmall")
        command(
            "nnUNetv2_plan_and_preprocess",
            "-d",
            dataset,
            "-pl",
            planner,
            "-c",
            configuration,
            "-npfp",
            1,
            "-np",
            1,
            *verify,
        ).ok()
        file.with_suffix(".first").write_text(file.read_text())
    content = json.loads(file.with_suffix(".first").read_text())
    first = dict(content["configurations"][configuration])
    assert list(content["configurations"]) == [configuration]
    content["configurations"][configuration] |= {
        "schedule": ONE_STEP,
        "batch_size": 2 if dataset == 1 else 1,
    } | changes
    file.write_text(json.dumps(content))
    return first


def train(trainer, fold=0, *options):
    plans, configuration = RECIPES[trainer].plans, RECIPES[trainer].configuration
    dataset = plans_file(plans).parent.name
    model = Path(os.environ["nnUNet_results"], dataset, f"{trainer}__{plans}__{configuration}")
    if options or not (model / f"fold_{fold}/checkpoint_final.pth").exists():
        arguments = (
            dataset,
            configuration,
            fold,
            "-tr",
            trainer,
            "-p",
            plans,
            "-device",
            "cpu",
            *options,
        )
        command("nnUNetv2_train", *arguments, env=os.environ | {"nnUNet_n_proc_DA": "0"}).ok()
    return model


@pytest.mark.parametrize("trainer", [name for name in RECIPES if "Context" not in name])
def test_trainer_runs(trainer):
    planned(RECIPES[trainer].plans)
    results = train(trainer) / "fold_0"
    checkpoint = read_checkpoint(results / "checkpoint_final.pth")
    assert checkpoint["trainer_name"] == trainer
    assert np.isfinite(checkpoint["logging"]["train_losses"]).all()
    summary = json.loads((results / "validation/summary.json").read_text())
    assert summary["foreground_mean"]["Dice"] == pytest.approx(dice_of(results, trainer))


def dice_of(results, trainer):
    """The mean over structures and cases, from the files and on what was drawn."""
    drawn = plans_file(RECIPES[trainer].plans).with_name("gt_segmentations")
    scores = {}
    for file in (results / "validation").glob("*.nii.gz"):
        found, truth = (nib.load(path).get_fdata() for path in (file, drawn / file.name))
        for value in set(np.unique(truth)) & {1, 2, 3}:
            scored = (truth != 4) & (truth == value).any(axis=(0, 1, 2), keepdims=True)
            scores.setdefault(value, []).append(
                binary.dc((found == value) & scored, truth == value)
            )
    return np.mean([np.mean(each) for each in scores.values()])


def test_stock_predict_takes_one_4d_file_and_never_invents_an_undrawn_structure(
    root, tmp_path, cli
):
    planned("OFNetSmallPlans")
    model = train("nnUNetTrainerOFNet_quick")
    source = root / "nnUNet_raw" / CINE / "imagesTr/phantom000_0000.nii.gz"
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / source.name).symlink_to(source)
    names = (
        "-tr",
        "nnUNetTrainerOFNet_quick",
        "-p",
        "OFNetSmallPlans",
        "-device",
        "cpu",
    )
    command(
        "nnUNetv2_predict",
        "-i",
        tmp_path / "in",
        "-o",
        tmp_path / "out",
        "-d",
        1,
        "-c",
        "2d",
        "-f",
        0,
        "-npp",
        1,
        "-nps",
        1,
        *names,
    ).ok()
    image, labels = nib.load(source), nib.load(tmp_path / "out/phantom000.nii.gz")
    assert labels.shape == image.shape and labels.header.get_zooms() == image.header.get_zooms()
    np.testing.assert_array_equal(labels.affine, image.affine)
    assert RV not in labels.get_fdata()
    loaded = load_model(model)
    planned_for = loaded.configuration
    assert min(planned_for["patch_size"]) >= max(planned_for["median_image_size_in_voxels"])
    assert not read_checkpoint(loaded.folder.checkpoints[0])["inference_allowed_mirroring_axes"]
    assert loaded.mirrors(frames=2) and not loaded.mirrors(frames=20)
    cli("analyze", source, "-o", tmp_path / "result", "-m", model).ok()
    assert json.loads((tmp_path / "result/metrics.json").read_text())["rv_edv_ml"] is None


def test_fold_all_resumes_and_starts_from_released_weights():
    planned("OFNetSmallPlans")
    train(
        "nnUNetTrainerOFNet_quick",
        "all",
        "-pretrained_weights",
        RELEASED_MODEL / "fold_all/checkpoint_final.pth",
    )
    planned("OFNetSmallPlans", schedule=ONE_STEP | {"num_epochs": 2})
    model = train("nnUNetTrainerOFNet_quick", "all", "--c")
    assert (
        len(read_checkpoint(model / "fold_all/checkpoint_final.pth")["logging"]["train_losses"])
        == 2
    )


def test_paper_recipe():
    plans = planned("OFNetPaperPlans", schedule={}, batch_size=10)
    assert (plans["patch_size"], plans["batch_size"]) == ([128, 128], 10)
    trainer = get_trainer_from_args(
        CINE, "2d", "all", "nnUNetTrainerOFNet_paper", "OFNetPaperPlans", device=CPU
    )
    trainer.initialize()
    batch = next(trainer.get_dataloaders()[0])["data"]
    assert batch.shape == (10, 5, 128, 128) and 150 < batch.max() < 300
    assert (trainer.num_epochs, trainer.num_iterations_per_epoch) == (30, 2)  # 4 images, fourfold
    assert type(trainer.optimizer) is torch.optim.SGD and trainer.optimizer.defaults["lr"] == 1e-4
    assert not trainer.network.cyclic and not trainer.network.normalise_weights
    assert trainer.network.full_gradient


def test_free_running_recipe():
    plans = planned("FreeRunningPlans", schedule={})
    assert plans["batch_size"] == 4 and plans["data_identifier"] == "FreeRunningPlans_3d_fullres"
    assert plans["architecture"]["network_class_name"].endswith("ResidualEncoderUNet")
    trainer = get_trainer_from_args(
        FREE_RUNNING, "3d_fullres", 0, "nnUNetTrainerFreeRunning", "FreeRunningPlans", device=CPU
    )
    loss = trainer._build_loss().loss
    assert (trainer.num_epochs, loss.weight_ce, loss.weight_dice) == (80, 0, 1)


@pytest.mark.parametrize(
    ("trainer", "plans"),
    [
        ("nnUNetTrainerOFNet", "OFNetPaperPlans"),
        ("nnUNetTrainerOFNet_paper", "OFNetSmallPlans"),
        ("nnUNetTrainerFreeRunning", "OFNetSmallPlans"),
    ],
)
def test_wrong_plans_are_refused(trainer, plans):
    planned(plans)
    with pytest.raises(InputError, match="Plan with"):
        get_trainer_from_args(CINE, "2d", 0, trainer, plans, device=CPU)


def test_splits_that_leak_or_are_missing_are_refused():
    planned("FreeRunningSmallPlans")
    file = plans_file("FreeRunningSmallPlans").with_name("splits_final.json")
    original = file.read_text()

    def split(fold):
        return get_trainer_from_args(
            FREE_RUNNING,
            "3d_fullres",
            fold,
            "nnUNetTrainerFreeRunning",
            "FreeRunningSmallPlans",
            device=CPU,
        ).do_split()

    try:
        with pytest.raises(InputError, match="no fold 7"):
            split(7)
        file.write_text(json.dumps([{"train": ["a_phase00"], "val": [], "test": ["a_phase04"]}]))
        with pytest.raises(InputError, match="subject a is in both"):
            split(0)
        file.unlink()
        with pytest.raises(InputError, match="missing"):
            split(0)
    finally:
        file.write_text(original)


def test_two_processes_train_as_one(tmp_path):
    planned("OFNetSmallPlans")
    script = Path(__file__).with_name("ddp_worker.py")
    workers = [subprocess.Popen([sys.executable, script, str(rank), tmp_path]) for rank in range(2)]
    assert [worker.wait(240) for worker in workers] == [0, 0]
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first["after"], second["after"])
    assert not torch.equal(first["before"], first["after"])


@pytest.mark.parametrize(
    ("trainer", "dataset", "cases"),
    [("nnUNetTrainerOFNet_quick", 1, 2), ("nnUNetTrainerFreeRunning_quick", 2, 2)],
)
def test_crossval_tests_each_subject_with_a_fold_that_never_saw_it(
    trainer, dataset, cases, cli, tmp_path
):
    planned(RECIPES[trainer].plans)
    arguments = (
        "crossval",
        "-d",
        dataset,
        "-tr",
        trainer,
        "-o",
        tmp_path,
        *(["-f", 0] if dataset == 2 else ["--executor", "local"]),
    )
    cli(*arguments).ok()
    assert pd.read_csv(tmp_path / "evaluation/cases.csv")["case"].nunique() == cases
    times = {file: file.stat().st_mtime_ns for file in (tmp_path / "folds").rglob("*.nii.gz")}
    arguments = (*arguments[:-2], "-f", 0)
    cli(*arguments).ok()
    assert times == {file: file.stat().st_mtime_ns for file in times}

    corrected = next((tmp_path / "folds").glob("*/fold_0/*.nii.gz"))
    ours = corrected.read_bytes()
    corrected.write_bytes(b"a person's work")
    cli(*arguments).refused(corrected.name, "was changed")
    corrected.write_bytes(ours)

    record = train(trainer) / "fold_0/trained_on.json"
    original = record.read_text()
    for change, words in (
        ({"subjects": [f"phantom{n:03d}" for n in range(3)]}, "one of its test subjects"),
        ({"labels_sha256": ""}, "earlier form"),
    ):
        record.write_text(json.dumps(json.loads(original) | change))
        cli(*arguments).refused(words)
    record.write_text(original)
