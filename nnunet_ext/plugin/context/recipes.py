"""Training the context network. Patches are cut and varied on the device, without workers."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np
import torch
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager

from nnunet_ext.errors import InputError
from nnunet_ext.hardware import has_bfloat16
from nnunet_ext.networks.context_net import ContextNet
from nnunet_ext.networks.preparation import PLANS_KEY
from nnunet_ext.plugin.base_trainer import ShortSchedule
from nnunet_ext.plugin.cine.partial_labels import overlaps_where
from nnunet_ext.plugin.cine.training import CineTrainer
from nnunet_ext.plugin.context.bank import Bank, load_stacks
from nnunet_ext.plugin.context.loss import context_loss
from nnunet_ext.plugin.context.planes import Batch, cut
from nnunet_ext.plugin.context.preprocessor import folded_windows
from nnunet_ext.plugin.context.scanners import vary

GRADIENT_NORM = 12


class nnUNetTrainerCineContext(ShortSchedule, CineTrainer):
    """The bundled model's recipe, for a GPU."""

    schedule = {  # noqa: RUF012
        "num_epochs": 22,
        "num_iterations_per_epoch": 1000,
        "num_val_iterations_per_epoch": 2,
        "initial_lr": 4e-3,
        "weight_decay": 0.1,
        "enable_deep_supervision": False,
        "save_every": 1,
        "seed": 0,
    }
    bank_slices = 20_000
    """How many stored slices are held at once. Of a larger dataset, each epoch draws others."""

    largest_batch = largest_patch = 1024
    effects = 1.0
    """Scales how often each imitation of another scanner is applied."""

    sees_context = True

    def check_plans(self) -> None:
        super().check_plans()
        if self.is_ddp:
            raise InputError(f"{type(self).__name__} trains on one GPU. Leave out -num_gpus.")

    @property
    def planned(self) -> dict[str, Any]:
        return self.configuration_manager.configuration[PLANS_KEY]

    @classmethod
    def build_network_architecture(  # type: ignore[override]
        cls,
        plans_manager: PlansManager,
        configuration_manager: ConfigurationManager,
        num_input_channels: int,
        num_output_channels: int,
        enable_deep_supervision: bool = True,
    ) -> ContextNet:
        return ContextNet(**configuration_manager.network_arch_init_kwargs)

    def get_dataloaders(self) -> tuple[Iterator[None], Iterator[None]]:
        self.cases, held_out = map(sorted, self.do_split())
        self.dataset = self.dataset_class(self.preprocessed_dataset_folder, self.cases + held_out)
        self.bank, self.holds_all = self._bank(self.cases)
        self.validation_bank = self.bank if held_out == self.cases else self._bank(held_out)[0]
        labelled = (self.dataset.load_case(case)[3]["drawn"].any(axis=0) for case in self.cases)
        self.network.learnt[1 : self.network.classes] = torch.tensor(np.any(list(labelled), axis=0))
        return repeat(None), repeat(None)

    def _bank(self, cases: list[str]) -> tuple[Bank, bool]:
        pixel_mm, stacks, slices = self.configuration_manager.spacing[0], [], 0
        for index in torch.randperm(len(cases)).tolist():
            stacks.append(load_stacks(self.dataset, cases[index], pixel_mm, self.device))
            if (slices := slices + stacks[-1].images.shape[:2].numel()) >= self.bank_slices:
                break
        bank = Bank(stacks, self.network.groups[0], pixel_mm, self.planned["neighbour_mm"])
        return bank, len(stacks) == len(cases)

    def on_train_epoch_start(self) -> None:
        if self.seed >= 0:  # so that a resumed run draws what an unbroken one would
            torch.manual_seed(self.seed * self.num_epochs + self.current_epoch)
        if self.current_epoch and not self.holds_all:
            del self.bank
            self.bank, _ = self._bank(self.cases)
        super().on_train_epoch_start()

    def _cut(self, bank: Bank, variation: float) -> Batch:
        rows = min(self.batch_size, self.largest_batch)
        return cut(bank, rows, min(self.planned["training_patch"], self.largest_patch), variation)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=has_bfloat16(self.device))

    def train_step(self, batch: Any) -> dict[str, Any]:
        self.advance_rate()
        patches = self._cut(self.bank, 1)
        images = vary(patches, self.network.classes, self.effects)
        self.optimizer.zero_grad()
        with self._autocast():
            reading = self.network.read(images)
        loss = context_loss(self.network, reading, patches)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), GRADIENT_NORM)
        self.optimizer.step()
        return {"loss": loss.detach()}  # reading it now would make the CPU wait for a GPU

    def on_train_epoch_end(self, train_outputs: list[dict[str, Any]]) -> None:
        losses = torch.stack([each["loss"] for each in train_outputs])
        super().on_train_epoch_end([{"loss": losses.cpu().numpy()}])

    def validation_step(self, batch: Any) -> dict[str, Any]:
        patches = self._cut(self.validation_bank, 0)
        images = patches.images * patches.visible
        reading = self.network.read(images)
        loss, logits = context_loss(self.network, reading, patches), self.network.vetoed(reading)
        chosen = (logits == logits.amax(dim=1, keepdim=True)).float()
        allowed = patches.allowed.movedim(1, -1).float()
        both, predicted, truth = overlaps_where(chosen, allowed).cpu().numpy()
        hard = {"tp_hard": both, "fp_hard": predicted - both, "fn_hard": truth - both}
        return {"loss": loss.cpu().numpy(), **hard}

    def validation_windows(self, dataset: Any, case: str) -> tuple[Any, dict[str, Any]]:
        stacks, properties = super().validation_windows(dataset, case)
        windows = folded_windows(stacks[:], properties, self.configuration_manager.configuration)
        starts = np.arange(0, len(properties["drawn"]), properties["frames"])
        return windows, properties | {
            "rows": np.add.outer(starts, properties["kept_frames"]).ravel()
        }


class nnUNetTrainerCineContext_finish(nnUNetTrainerCineContext):
    """The bundled model's second stage, for a CPU: small steps on images that are varied less."""

    schedule = nnUNetTrainerCineContext.schedule | {
        "num_epochs": 20,
        "num_iterations_per_epoch": 500,
        "initial_lr": 6e-4,
        "largest_batch": 24,
        "largest_patch": 112,
        "effects": 0.6,
    }


class nnUNetTrainerCineContext_quick(nnUNetTrainerCineContext):
    """Minutes on a CPU: enough to fine-tune the bundled weights."""

    schedule = nnUNetTrainerCineContext.schedule | {
        "num_epochs": 8,
        "num_iterations_per_epoch": 50,
        "initial_lr": 1e-3,
        "largest_batch": 8,
        "bank_slices": 1500,
    }
