"""The other route to whole-heart scans: a small 3D network, trained on ACDC's stacks as volumes.

    python benchmarks/bundled/three_d.py RAW_DATASET WORK

It prints the model's folder, for 'accuracy.py RAW_DATASET DATA volumes radial --model FOLDER'.
"""

import os
import sys
from pathlib import Path

import numpy as np
import other_scanners

from nnunet_ext.conversion.dataset import find_dataset, read_cases
from nnunet_ext.conversion.free_running import convert_free_running
from nnunet_ext.files import read_json, write_json
from nnunet_ext.imaging.io.label_files import read_segmentation, write_segmentation
from nnunet_ext.imaging.io.scans import read_series, write_series
from nnunet_ext.imaging.resampling import labels_on
from nnunet_ext.plugin.installation import FOLDERS
from nnunet_ext.tables import write_rows
from nnunet_ext.workflows.stock import run_stock

DATASET, TRAINER, PLANS = 850, "nnUNetTrainerFreeRunning_quick", "FreeRunningSmallPlans"
SCHEDULE = {"num_epochs": 8, "num_iterations_per_epoch": 250, "seed": 0}


def write_volumes(dataset, folder):
    rng, rows = np.random.default_rng(0), []
    for case in read_cases(dataset):
        if case.fold is None or case.source != "acdc":
            continue
        stack = read_series(case.image(dataset)).standard()
        stack, truth = other_scanners.posed(
            stack, read_segmentation(case.labels(dataset)).standard(), rng
        )
        volume = other_scanners.as_volume(stack, truth, rng, side=96, voxel_mm=2.1)
        files = {name: f"{name}/{case.subject}.nii.gz" for name in ("image", "labels")}
        write_series(folder / files["image"], volume)
        write_segmentation(folder / files["labels"], labels_on(truth, volume.grid))
        rows.append({"subject": case.subject, **files, "ed": 0, "es": 1})
    write_rows(folder / "manifest.csv", list(rows[0]), rows)
    return folder / "manifest.csv"


def main(dataset, work):
    os.environ.update({name: str(work / name) for name in FOLDERS})
    manifest, log = write_volumes(dataset, work / "volumes"), work / "nnunet.log"
    convert_free_running(manifest, DATASET, configuration="native", label_map="lv=1,myo=2,rv=3")
    line = f"nnUNetv2_plan_and_preprocess -d {DATASET} -pl FreeRunningPlannerSmall -c 3d_fullres"
    run_stock([*line.split(), "-npfp", 1, "-np", 1], log)
    name = find_dataset(DATASET).name
    plans = read_json(file := work / "nnUNet_preprocessed" / name / f"{PLANS}.json")
    plans["configurations"]["3d_fullres"]["schedule"] = SCHEDULE
    write_json(file, plans)
    run_stock(
        f"nnUNetv2_train {DATASET} 3d_fullres all -tr {TRAINER} -p {PLANS} -device cpu".split(), log
    )
    print(work / "nnUNet_results" / name / f"{TRAINER}__{PLANS}__3d_fullres")


if __name__ == "__main__":
    main(*(Path(each).absolute() for each in sys.argv[1:]))
