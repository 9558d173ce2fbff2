"""Copy a trained model folder into the package, without what only training needs.

python benchmarks/bundled/install.py FIRST_MODEL_FOLDER MODEL_FOLDER RAW_DATASET_FOLDER

It takes the mean of the two stages' weights, since the second alone is less sure of strange images.
"""

import shutil
import sys
from pathlib import Path

import torch

from nnunet_ext.conversion.dataset import read_cases
from nnunet_ext.files import read_json, write_json
from nnunet_ext.inference.bundled import BUNDLED_MODEL
from nnunet_ext.inference.model import read_checkpoint
from nnunet_ext.inference.model_folder import CHECKPOINT

CAUTION = 8.0  # see docs/model-card.md
USUAL_SHADES = [0.76, 0.38]  # of the ACDC subjects trained on


def main(first_model, model, dataset):
    first, trained = (
        read_checkpoint(Path(f, "fold_all", CHECKPOINT)) for f in (first_model, model)
    )
    for key, values in trained["network_weights"].items():
        if values.is_floating_point():
            trained["network_weights"][key] = values.lerp(
                first["network_weights"][key].float(), 0.5
            )
    kept = ("trainer_name", "inference_allowed_mirroring_axes", "current_epoch")
    checkpoint = {key: trained[key] for key in kept} | {"init_args": {"configuration": "2d"}}
    checkpoint["network_weights"] = {
        key: values.half() if values.ndim == 4 else values
        for key, values in trained["network_weights"].items()
    }
    (BUNDLED_MODEL / "fold_all").mkdir(parents=True, exist_ok=True)
    torch.save(checkpoint, BUNDLED_MODEL / "fold_all" / CHECKPOINT)
    plans = read_json(Path(model, "plans.json"))
    plans["configurations"]["2d"]["architecture"]["arch_kwargs"]["caution"] = CAUTION
    plans["configurations"]["2d"]["cine"]["usual_shades"] = USUAL_SHADES
    write_json(BUNDLED_MODEL / "plans.json", plans)
    shutil.copyfile(Path(model, "dataset.json"), BUNDLED_MODEL / "dataset.json")
    trained_on = [case.subject for case in read_cases(Path(dataset)) if case.fold is not None]
    write_json(BUNDLED_MODEL / "split.json", {"train": trained_on})


if __name__ == "__main__":
    main(*sys.argv[1:])
