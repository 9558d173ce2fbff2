"""The cine trainers by name: three networks, each with the default, quick and paper recipes."""

import math
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from batchgenerators.dataloading.nondet_multi_threaded_augmenter import NonDetMultiThreadedAugmenter
from nnunetv2.utilities.default_n_proc_DA import get_allowed_n_proc_DA

from nnunet_ext.files import write_json
from nnunet_ext.imaging.label_maps import LabelMap
from nnunet_ext.jobs import ahead
from nnunet_ext.networks.ofnet import DEEP_SUPERVISION_SCALES
from nnunet_ext.networks.preparation import PLANS_KEY
from nnunet_ext.plugin.base_trainer import ShortSchedule
from nnunet_ext.plugin.cine.patch_loader import PatchLoader
from nnunet_ext.plugin.cine.patches import Augmentation
from nnunet_ext.plugin.cine.training import CineTrainer

PAPER_COPIES = 4  # rotated copies of each image in one pass
PAPER_MOMENTUM, PAPER_DECAY_PER_EPOCH = 0.9, 0.95  # the paper gives neither
TILE_MARGIN, TILE_MULTIPLE = 1.08, 32  # of the stock prediction, against the median image


class _OwnPatches(CineTrainer):
    augmentation: Augmentation

    def get_dataloaders(self) -> tuple[Any, Any]:
        self.inference_allowed_mirroring_axes = (0, 1) if self.augmentation.vary_shape else None
        scales = DEEP_SUPERVISION_SCALES if self.enable_deep_supervision else None
        plain = Augmentation(centre_crop=self.augmentation.centre_crop)
        label_map = LabelMap.from_dataset(self.dataset_json)
        # Brightening a ventricle alone would give away its border with an atrium.
        names = {} if label_map.label_set.further else label_map.names
        varied = replace(
            self.augmentation,
            pools=tuple(value for value, name in names.items() if name in ("lv", "rv")),
            walls=tuple(value for value, name in names.items() if name == "myo"),
        )
        training, validation = (
            PatchLoader(
                dataset, self.batch_size, self.configuration_manager.patch_size, how, scales
            )
            for dataset, how in zip(self.get_tr_and_val_datasets(), (varied, plain), strict=True)
        )
        self.training_images = len(training.images)
        # On a CPU, worker processes would only take cores from the network.
        if self.device.type == "cuda" and (workers := get_allowed_n_proc_DA()):
            return NonDetMultiThreadedAugmenter(
                training, None, workers, 6, pin_memory=True
            ), validation
        return ahead(training), validation


class _Quick(ShortSchedule, _OwnPatches):
    augmentation = Augmentation(rotation_degrees=180, vary_shape=True, vary_appearance=True)
    schedule = {  # noqa: RUF012
        "num_epochs": 8,
        "num_iterations_per_epoch": 50,
        "num_val_iterations_per_epoch": 3,
        "initial_lr": 1e-2,
        "weight_decay": 0.05,
        "save_every": 1,
    }

    def on_train_start(self) -> None:
        """Store plans with which the stock command sees most images whole, and only once."""
        super().on_train_start()
        plans = deepcopy(self.plans_manager.plans)
        planned, stored = (
            self.configuration_manager,
            plans["configurations"][self.configuration_name],
        )
        side = TILE_MARGIN * max(planned.median_image_size_in_voxels)
        stored["patch_size"] = [
            max(length, TILE_MULTIPLE * math.ceil(side / TILE_MULTIPLE))
            for length in planned.patch_size
        ]
        stored[PLANS_KEY] = planned.configuration[PLANS_KEY] | {
            "training_patch": max(planned.patch_size),
            "mirror_axes": self.inference_allowed_mirroring_axes,  # for our own predict
        }
        self.inference_allowed_mirroring_axes = None
        if self.local_rank == 0:
            write_json(Path(self.output_folder_base, "plans.json"), plans)


class _Paper(_OwnPatches):
    follows_paper = True
    augmentation = Augmentation(rotation_degrees=30, centre_crop=True)
    schedule = {  # noqa: RUF012
        "num_epochs": 30,
        "initial_lr": 1e-4,
        "weight_decay": 0,
        "enable_deep_supervision": False,
        "save_every": 1,
    }

    def initialize(self) -> None:
        super().initialize()
        self.ofnet.full_gradient = True

    def get_dataloaders(self) -> tuple[Any, Any]:
        loaders = super().get_dataloaders()
        if "num_iterations_per_epoch" not in self.planned_schedule:
            batches = PAPER_COPIES * self.training_images / self.configuration_manager.batch_size
            self.num_iterations_per_epoch = math.ceil(batches)
        return loaders

    def configure_optimizers(self) -> tuple[torch.optim.Optimizer, Any]:
        optimizer = torch.optim.SGD(
            self.network.parameters(),
            self.initial_lr,
            PAPER_MOMENTUM,
            weight_decay=self.weight_decay,
        )
        return optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, PAPER_DECAY_PER_EPOCH)


class nnUNetTrainerOFNet(CineTrainer):
    """Flow aggregation, residual blocks and dilated convolution."""

    variant = "nnUNetTrainerOFNet"


class nnUNetTrainerOFNetMaxPool(CineTrainer):
    """Flow aggregation and residual blocks, pooling at every stage."""

    variant = "nnUNetTrainerOFNetMaxPool"


class nnUNetTrainerCineUNet(CineTrainer):
    """The plain single-frame U-net."""

    variant = "nnUNetTrainerCineUNet"


class nnUNetTrainerOFNet_quick(_Quick, nnUNetTrainerOFNet): ...


class nnUNetTrainerOFNetMaxPool_quick(_Quick, nnUNetTrainerOFNetMaxPool): ...


class nnUNetTrainerCineUNet_quick(_Quick, nnUNetTrainerCineUNet): ...


class nnUNetTrainerOFNet_paper(_Paper, nnUNetTrainerOFNet): ...


class nnUNetTrainerOFNetMaxPool_paper(_Paper, nnUNetTrainerOFNetMaxPool): ...


class nnUNetTrainerCineUNet_paper(_Paper, nnUNetTrainerCineUNet): ...


class nnUNetTrainerOFNet_bundled(_Quick, nnUNetTrainerOFNet):
    """The quick recipe, for 17,000 steps."""

    schedule = _Quick.schedule | {
        "num_epochs": 68,
        "num_iterations_per_epoch": 250,
        "num_val_iterations_per_epoch": 5,
        "initial_lr": 4e-3,
        "weight_decay": 0.1,
    }
