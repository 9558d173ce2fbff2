"""OF-net (Yan et al., MICCAI 2018) and the single-frame U-net that it is compared with."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nnunet_ext.networks.aggregation import (
    Neighbour,
    aggregate,
    sequence_neighbours,
    window_neighbours,
)
from nnunet_ext.networks.blocks import Block, SegmentationNet

VARIANTS: dict[str, dict[str, Any]] = {
    "nnUNetTrainerOFNet": {},
    "nnUNetTrainerOFNetMaxPool": {"dilated_stages": 0},
    "nnUNetTrainerCineUNet": {"dilated_stages": 0, "residual": False, "k": 0},
}
"""The three models of the paper's Table 1, by trainer, as changes to the plans' architecture."""

DEEP_SUPERVISION_SCALES = (1.0, 0.5, 0.25)
NEVER_LOGIT = -100.0  # stock nnU-Net sums logits in half precision, where -1e4 would overflow


class OFNet(nn.Module):
    """Feature extractor, flow aggregation over ``2k+1`` frames, and a U-shaped segmenter."""

    learnt: Tensor
    """Per class, whether the training labels held it. Other classes are never predicted."""

    def __init__(
        self,
        *,
        widths: Sequence[int],
        k: int = 2,
        cyclic: bool = True,
        normalise_weights: bool = True,
        dilated_stages: int = 2,
        residual: bool = True,
        intensity_max: float = 1.0,
        classes: int = 4,
        deep_supervision: bool = False,
    ) -> None:
        super().__init__()
        self.k, self.cyclic, self.normalise_weights = k, cyclic, normalise_weights
        self.intensity_max, self.deep_supervision = intensity_max, deep_supervision
        self.extractor = Block(1, widths[0], residual=residual)
        self.segmenter = SegmentationNet(
            widths, classes, residual=residual, dilated_stages=dilated_stages
        )
        self.size_multiple = 2**self.segmenter.pooled_stages
        self.register_buffer("learnt", torch.ones(classes, dtype=torch.bool))
        self.to(memory_format=torch.channels_last)

    @classmethod
    def for_trainer(cls, trainer: str, architecture: dict[str, Any], **options: Any) -> "OFNet":
        """The network that a trainer of this name builds from the plans' ``arch_kwargs``."""
        return cls(**(architecture | VARIANTS[trainer.split("_")[0]] | options))

    def forward(self, windows: Tensor) -> Tensor | list[Tensor]:
        """Logits for the middle frame of each ``(batch, 2k+1, y, x)`` window."""
        features = self._window_features(windows)
        if self.deep_supervision:
            return self._logits(features, len(DEEP_SUPERVISION_SCALES))
        return self._logits(features, 1)[0]

    def forward_sequence(self, frames: Tensor, *, stills: bool = False, slices: int = 1) -> Tensor:
        """Logits for ``(time * slices, 1, y, x)`` frames; features and flow are made once."""
        return self._logits(self.sequence_features(frames, stills=stills, slices=slices), 1)[0]

    def sequence_features(self, frames: Tensor, *, stills: bool = False, slices: int = 1) -> Tensor:
        """What the segmenter sees of each frame. ``stills`` are not each other's neighbours."""
        features = self._extract(frames)
        if stills or not self.k:
            return self._still(features)
        features = features.float().contiguous()  # sums over channels are faster this way
        scaled = frames / self.intensity_max
        return self._aggregate(
            features,
            sequence_neighbours(scaled, features, k=self.k, cyclic=self.cyclic, slices=slices),
        )

    def _window_features(self, windows: Tensor) -> Tensor:
        middle = windows.shape[1] // 2
        targets = windows[:, middle, None]
        windows = windows[:, middle - self.k : middle + self.k + 1]
        moving = (windows != targets).flatten(1).any(dim=1)
        if not moving.any():
            return self._still(self._extract(targets))
        # One pass for all frames, so that batch normalisation treats both kinds of window alike.
        frames, stills = windows[moving], targets[~moving]
        everything = self._extract(
            torch.cat([frames.transpose(0, 1).flatten(0, 1)[:, None], stills])
        )
        sizes = [len(frames)] * frames.shape[1] + [len(stills)]
        *by_frame, of_stills = everything.float().contiguous().split(sizes)
        features = self._aggregate(
            by_frame[self.k], window_neighbours(frames / self.intensity_max, by_frame)
        )
        if moving.all():
            return features
        features = torch.cat([features, self._still(of_stills)])
        return features[(~moving).byte().argsort(stable=True).argsort()]

    def _extract(self, frames: Tensor) -> Tensor:
        return self.extractor(frames.clone(memory_format=torch.channels_last))

    def _still(self, features: Tensor) -> Tensor:
        """The aggregate of identical frames: no flow, and every weight 1."""
        return features if self.normalise_weights else features * (2 * self.k + 1)

    def _aggregate(self, target: Tensor, neighbours: Iterable[Neighbour]) -> Tensor:
        with torch.autocast(target.device.type, enabled=False):
            return aggregate(target, neighbours, normalise=self.normalise_weights)

    def _logits(self, features: Tensor, outputs: int) -> list[Tensor]:
        logits = self.segmenter(features.contiguous(memory_format=torch.channels_last), outputs)
        return [torch.where(self.learnt.view(-1, 1, 1), each, NEVER_LOGIT) for each in logits]
