"""Loading a trained model without running any code stored in it."""

import pickle
import pydoc
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np
import torch
from torch import Tensor, nn

from nnunet_ext.errors import InputError, about
from nnunet_ext.hardware import choose_device, has_bfloat16
from nnunet_ext.imaging.geometry import THICK_SLICE_RATIO, Grid
from nnunet_ext.imaging.label_maps import LabelMap
from nnunet_ext.imaging.labels import VENTRICLES, LabelSet
from nnunet_ext.imaging.series import MIN_CINE_FRAMES
from nnunet_ext.inference.model_folder import ModelFolder
from nnunet_ext.networks.context_net import ContextNet
from nnunet_ext.networks.ofnet import VARIANTS, OFNet
from nnunet_ext.networks.preparation import PLANS_KEY
from nnunet_ext.networks.streamlining import WithoutRandomKernels, streamline
from nnunet_ext.plugin.registry import NAMES

NETWORK_PACKAGES = ("torch.nn.", "dynamic_network_architectures.")
STOCK_RESAMPLING = "resample_data_or_seg_to_shape"
SMALL_NETWORK_WEIGHTS = 1_000_000  # the small 3D plans have 320 000, the full ones 100 million
# Stock trainers of these names build the network that the plans describe.
_PLAIN_TRAINER = re.compile(r"nnUNetTrainer(FreeRunning.*|_\d+epochs?.*|NoMirroring)?")


@dataclass(frozen=True, eq=False)
class Model:
    """The networks of one or more folds, ready on their device."""

    folder: ModelFolder
    configuration: dict[str, Any]
    networks: list[Any]
    device: torch.device
    mirror_axes: tuple[int, ...]  # along which training mirrored
    tta: bool | None  # None mirrors only where it is cheap
    label_values: np.ndarray  # what to write for each output channel
    label_set: LabelSet
    weights: int  # of one fold

    @property
    def is_ofnet(self) -> bool:
        return isinstance(self.networks[0], OFNet)

    @property
    def sees_context(self) -> bool:
        return isinstance(self.networks[0], ContextNet)

    @property
    def finds_axes(self) -> bool:
        """Whether it can find the short axis of any scan that covers the heart."""
        return self.sees_context and all(name in self.label_set for name in VENTRICLES.names)

    @property
    def wants_stacks(self) -> bool | None:
        """Whether it was trained on thick slices; None where its plans do not say."""
        spacing = self.folder.plans.get("original_median_spacing_after_transp")
        return bool(max(spacing) >= THICK_SLICE_RATIO * np.median(spacing)) if spacing else None

    @property
    def wants_reoriented(self) -> bool:
        return bool(self.folder.dataset.get("nnunet_ext", {}).get("reoriented"))

    def mirrors(self, frames: int) -> bool:
        """Whether to average over mirrored images. By default, where that takes a second or two."""
        can = bool(self.mirror_axes) or self.sees_context  # which spares the stock command that
        if self.tta is not None or not can:
            return bool(self.tta and can)
        if PLANS_KEY in self.configuration:  # a cine has its neighbouring frames to average over
            return frames < MIN_CINE_FRAMES
        return len(self.configuration["patch_size"]) == 3 and self.weights < SMALL_NETWORK_WEIGHTS

    def misfit(self, grid: Grid) -> str | None:
        """Why the model's result on this kind of scan cannot be trusted, if so."""
        if self.wants_stacks in (None, grid.is_stack) or self.finds_axes:
            return None
        if grid.is_stack:
            return "The model was made for isotropic volumes, and this is a thick-slice stack."
        return "The model was made for short-axis stacks, and this is an isotropic volume."

    @torch.inference_mode()
    def logits(
        self, images: Tensor, entry: str = "forward", *, mirror: bool, **options: Any
    ) -> Tensor:
        """The mean over folds and mirrorings of the networks' method ``entry``."""
        axes = [axis + 2 for axis in self.mirror_axes if mirror]
        flips = [each for count in range(len(axes) + 1) for each in combinations(axes, count)]
        with torch.autocast(self.device.type, enabled=self.device.type == "cuda"):
            passes = (
                _flipped(getattr(network, entry)(_flipped(images, flip), **options), flip).float()
                for network in self.networks
                for flip in flips
            )
            return sum(passes, start=next(passes)) / (len(self.networks) * len(flips))


def _flipped(tensor: Tensor, axes: Sequence[int]) -> Tensor:
    return tensor.flip(tuple(axes)) if axes else tensor


def load_model(
    folder: ModelFolder | Path | str | None = None, *, device: str = "auto", tta: bool | None = None
) -> Model:
    """Load the bundled model, or any of ours, or a stock 2D or 3D nnU-Net model."""
    folder = folder if isinstance(folder, ModelFolder) else ModelFolder.find(folder)
    where = choose_device(device)
    with about(folder.path):
        networks = []
        try:
            for file in folder.checkpoints:
                checkpoint = read_checkpoint(file)
                name = checkpoint["init_args"]["configuration"]
                network = _network(folder, name, checkpoint)
                weights = sum(each.numel() for each in network.parameters())
                streamline(network)
                if isinstance(network, ContextNet) and where.type == "cpu" and has_bfloat16(where):
                    for layers in network.children():  # it was trained in that precision
                        layers.bfloat16()
                planar = len(folder.configuration(name)["patch_size"]) == 2
                layout = torch.channels_last if planar else torch.channels_last_3d
                networks.append(network.to(where).to(memory_format=layout))
        except (KeyError, TypeError) as error:
            raise InputError(f"the plans or the checkpoint are incomplete ({error}).") from None
        configuration = folder.configuration(name)
        planned = configuration.get(PLANS_KEY, {}).get("mirror_axes")
        axes = tuple(planned or checkpoint.get("inference_allowed_mirroring_axes") or ())
        stored = LabelMap.from_dataset(folder.dataset)
        values, label_set = stored.table[: _classes(folder)], stored.label_set
        return Model(folder, configuration, networks, where, axes, tta, values, label_set, weights)


def read_checkpoint(file: Any) -> dict[str, Any]:
    """Unpickle tensors, plain values and the NumPy numbers of nnU-Net's log, and nothing else."""
    scalar = np.float32(0).__reduce__()[0]
    kinds = [type(np.dtype(code)) for code in "?bBhHiIlLefd"]
    allowed: list[Any] = [scalar, (scalar, "numpy.core.multiarray.scalar"), np.dtype, *kinds]
    try:
        with torch.serialization.safe_globals(allowed):
            return torch.load(file, map_location="cpu", weights_only=True, mmap=is_zipfile(file))
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError):
        raise InputError(
            f"{file.parent.name}/{file.name} is damaged, or holds code that loading would run."
        ) from None


def _classes(folder: ModelFolder) -> int:
    return 1 + len(LabelMap.from_dataset(folder.dataset).label_set)


def _network(folder: ModelFolder, name: str, checkpoint: dict[str, Any]) -> nn.Module:
    with torch.random.fork_rng(devices=[]), WithoutRandomKernels():
        network = _built(folder, name, checkpoint["trainer_name"])
    try:
        network.load_state_dict(checkpoint["network_weights"])
    except RuntimeError:
        raise InputError("the checkpoint's weights do not fit the network in plans.json.") from None
    return network


def _built(folder: ModelFolder, name: str, trainer: str) -> nn.Module:
    configuration = folder.configuration(name)
    architecture, classes = configuration["architecture"], _classes(folder)
    if "previous_stage" in configuration or len(configuration["normalization_schemes"]) != 1:
        raise InputError(
            "cascades and multi-channel models are not supported; use nnUNetv2_predict."
        )
    _check_preprocessing(configuration)
    if architecture["network_class_name"].endswith(ContextNet.__name__):
        return ContextNet(**architecture["arch_kwargs"])
    if PLANS_KEY in configuration:
        if trainer.split("_")[0] in VARIANTS:
            return OFNet.for_trainer(trainer, architecture["arch_kwargs"], classes=classes)
        build = None
    else:
        build = _network_class(architecture["network_class_name"])
    # Checked for any trainer, since nnU-Net would import whatever the plans name.
    options = dict(architecture["arch_kwargs"])
    for key in architecture["_kw_requires_import"]:
        options[key] = options[key] and _network_class(options[key])
    if build and _PLAIN_TRAINER.fullmatch(trainer):
        return build(input_channels=1, num_classes=classes, deep_supervision=False, **options)
    return _ask_trainer(folder, name, trainer, classes)


def _check_preprocessing(configuration: dict[str, Any]) -> None:
    """Refuse a model whose input we would prepare otherwise than its training did."""
    known = {
        "preprocessor_name": NAMES["preprocessor"]
        if PLANS_KEY in configuration
        else ["DefaultPreprocessor"],
        "resampling_fn_data": [STOCK_RESAMPLING],
        "resampling_fn_probabilities": [STOCK_RESAMPLING],
    }
    for key, names in known.items():
        if configuration[key] not in names:
            raise InputError(
                f"the plans' {key} is {configuration[key]}, which only nnU-Net can run; use "
                "nnUNetv2_predict."
            )


def _network_class(name: str) -> type[nn.Module]:
    found = pydoc.locate(name) if name.startswith(NETWORK_PACKAGES) else None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"plans.json names {name}, which is not a network of nnU-Net or PyTorch.")
    return found


def _ask_trainer(folder: ModelFolder, name: str, trainer: str, classes: int) -> nn.Module:
    """Slow to import, but a trainer that we do not know may change the architecture."""
    from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name
    from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

    try:
        found = recursive_find_trainer_class_by_name(trainer)
    except RuntimeError:
        raise InputError(f"its trainer, {trainer}, is not installed.") from None
    plans = PlansManager(folder.plans)
    return found.build_network_architecture(plans, plans.get_configuration(name), 1, classes, False)
