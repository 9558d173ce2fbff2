"""Everything that needs a GPU, in about ten minutes, from the phantom and the bundled weights.

    python benchmarks/gpu.py WORK [--rehearse]

It runs the GPU tests, trains each full-size recipe through the stock commands with their defaults,
and times prediction beside stock. A part that fails is shown and does not stop the others.
--rehearse does the same with tiny scans and two steps, so that a CPU can check the script.
"""

import argparse
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from speed import DEVICE, mean_dice, ours, stock
from timing import report, timed

from nnunet_ext.conversion.convert import convert
from nnunet_ext.conversion.dataset import find_dataset
from nnunet_ext.conversion.free_running import convert_free_running
from nnunet_ext.files import read_json, write_json
from nnunet_ext.imaging.io.label_files import read_segmentation
from nnunet_ext.imaging.io.scans import write_series
from nnunet_ext.inference.bundled import BUNDLED_MODEL
from nnunet_ext.inference.model import read_checkpoint
from nnunet_ext.plugin.installation import FOLDERS
from nnunet_ext.plugin.registry import RECIPES
from nnunet_ext.workflows.phantom import Phantom
from nnunet_ext.workflows.phantom.cohorts import write_cohort

DATASETS = {"cine": 841, "free-running": 842}
TRAINERS = [
    f"nnUNetTrainer{name}"
    for name in ("OFNet", "OFNetMaxPool", "CineUNet", "CineContext", "FreeRunning")
]
TESTS = Path(__file__).parents[1] / "tests/inference/test_gpu.py"


@dataclass(frozen=True)
class Size:
    steps: int = 200
    voxels: int = 160  # along each side
    voxel_mm: float = 1.2
    frames: int = 20


def tests():
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-k", "real", TESTS], check=True)


def prepare(work, size, trainer):
    """A dataset and its plans, with two epochs so that the second shows the steady speed."""
    recipe = RECIPES[trainer]
    dataset, volumes = DATASETS[recipe.kind], recipe.kind != "cine"
    if not find_dataset(dataset):
        options = {"size": size.voxels, "voxel_mm": size.voxel_mm, "frames": 5, "dense": False}
        manifest = write_cohort(work / recipe.kind, range(3), isotropic=volumes, **options)
        if volumes:
            convert_free_running(manifest, dataset, configuration="native")
        else:
            convert("cine", manifest, dataset)
    file = work / "nnUNet_preprocessed" / find_dataset(dataset).name / f"{recipe.plans}.json"
    if file.exists():
        return
    options = "-pl", recipe.planner, "-c", recipe.configuration, "-npfp", 2, "-np", 2
    timed("nnUNetv2_plan_and_preprocess", "-d", dataset, *options)
    plans = read_json(file)
    planned = plans["configurations"][recipe.configuration]
    planned["schedule"] = {
        "num_epochs": 2,
        "num_iterations_per_epoch": size.steps // 2,
        "num_val_iterations_per_epoch": 1,
    }
    if DEVICE == "cpu":
        planned["batch_size"] = 2
    write_json(file, plans)


def model_of(work, trainer):
    recipe = RECIPES[trainer]
    name = f"{trainer}__{recipe.plans}__{recipe.configuration}"
    return work / "nnUNet_results" / find_dataset(DATASETS[recipe.kind]).name / name


def train(work, size, trainer, prepared):
    prepared.result()
    recipe = RECIPES[trainer]
    options = "-tr", trainer, "-p", recipe.plans, "-device", DEVICE
    run = timed("nnUNetv2_train", DATASETS[recipe.kind], recipe.configuration, 0, *options)
    log = read_checkpoint(model_of(work, trainer) / "fold_0/checkpoint_final.pth")["logging"]
    losses = np.array(log["train_losses"], float)
    seconds = log["epoch_end_timestamps"][-1] - log["epoch_start_timestamps"][-1]
    report(
        trainer, run, note=f"{2000 * seconds / size.steps:.0f} ms a step; losses {losses.round(3)}"
    )
    if not np.isfinite(losses).all() or (DEVICE == "cuda" and losses[1] >= losses[0]):
        raise SystemExit("the loss did not fall")


def predict(work, size, trainer=None):
    """Ours and the stock command on the same weights: the bundled ones, or those just trained."""
    subject, folder = Phantom(300), work / "predictions"
    model, fold = (model_of(work, trainer), 0) if trainer else (BUNDLED_MODEL, "all")
    volumes = trainer and RECIPES[trainer].kind != "cine"
    if volumes:
        series, truth = subject.render(subject.isotropic_grid(size.voxels, size.voxel_mm), 5)
        series, truth = replace(series, pixels=series.pixels[:1]), truth.of_frames([0])
    else:
        series, truth = subject.render(
            subject.cine_grid(12, size.voxels, size.voxel_mm), size.frames
        )
    shutil.rmtree(folder, ignore_errors=True)
    write_series(folder / "in/a_0000.nii.gz", series)
    mine = ours("predict", "-i", folder / "in", "-o", folder / "ours", "-m", model)
    peer = stock(folder / "in", folder / "stock", model, fold)
    scores = [
        mean_dice(read_segmentation(folder / name / "a.nii.gz").labels, truth.labels)
        for name in ("ours", "stock")
    ]
    report(f"predict, {trainer or 'bundled'}", mine, peer, note="Dice {} and {}".format(*scores))


def main(work, rehearse):
    if DEVICE != "cuda" and not rehearse:
        sys.exit("PyTorch sees no GPU. --rehearse checks this script without one.")
    work, size = work.absolute(), Size(2, 40, 4.0, 5) if rehearse else Size()
    os.environ.update({name: str(work / name) for name in FOLDERS})
    failed = 0
    with ThreadPoolExecutor(1) as cpu:  # prepares the next dataset while the GPU trains
        prepared = {trainer: cpu.submit(prepare, work, size, trainer) for trainer in TRAINERS}
        parts = [
            tests,
            *(partial(train, work, size, *each) for each in prepared.items()),
            *(partial(predict, work, size, each) for each in (None, TRAINERS[0], TRAINERS[-1])),
        ]
        for part in parts:
            try:
                part()
            except (Exception, SystemExit) as error:
                failed += 1
                print(f"FAILED: {error}", flush=True)
    sys.exit(f"{failed} of {len(parts)} parts failed." if failed else 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--rehearse", action="store_true")
    main(**vars(parser.parse_args()))
