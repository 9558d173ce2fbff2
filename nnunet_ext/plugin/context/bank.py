"""The training stacks in one block on the device, from which any plane can be cut at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nnunet_ext.networks.context import neighbour_step
from nnunet_ext.plugin.cine.reader import unfold
from nnunet_ext.plugin.context.between import frames_between

SIDE = 304  # pixels round each heart
FINENESS = 0.75  # of the network's pixel, so that linear interpolation blurs little
BETWEEN_WEIGHT, END_WEIGHT, EMPTY_WEIGHT = 0.3, 1.7, 0.45  # against a drawn slice in the middle
COLUMNS = ("z", "first", "key_a", "key_b", "slices", "slice_px", "step", "whole", "y", "x")


@dataclass(frozen=True)
class Stacks:
    """One case, as ``(frame, z, ...)``. Labels are classes, and the class count means ignore."""

    images: Tensor
    labels: Tensor
    drawn: np.ndarray  # per class but the background
    keys: Sequence[int]
    slice_mm: float
    is_pair: bool  # ED and ES alone, both drawn in full


class Bank:
    """Distances are in the network's pixels.

    Attributes:
        images, labels: ``(row, y, x)``, with the slices of each stack in consecutive rows.
        allowed: ``(row, label, class)``: the classes that a label leaves possible.
        holds: ``(row, label)``: whether the row has that label anywhere.
        targets: per labelled slice, the ``COLUMNS``: its place in the stack, the first rows of
            that and of the key frames' stacks, the spacing, whether all is drawn, and the
            LV's centre.
        weights: how often each target is to be drawn. All cases weigh the same.
    """

    def __init__(
        self, cases: Sequence[Stacks], left: Sequence[int], pixel_mm: float, neighbour_mm: float
    ) -> None:
        device, classes = cases[0].images.device, cases[0].drawn.shape[-1] + 1
        self.neighbour_px = neighbour_mm / pixel_mm
        pairs = [case for case in cases if case.is_pair]
        made = iter(frames_between([(case.images, case.labels) for case in pairs], classes))
        images, labels, holds, drawn, targets, weights, row = [], [], [], [], [], [], 0
        for case in cases:
            frames, slices = case.images.shape[:2]
            parts = [(case.images, case.labels), *([next(made)] if case.is_pair else [])]
            step = neighbour_step(case.slice_mm, neighbour_mm)
            keys = [row + key * slices for key in case.keys]
            shares = []
            for part, (pixels, classed) in enumerate(parts):
                images.append(pixels.flatten(0, 1))
                labels.append(classed.flatten(0, 1))
                drawn.append(case.drawn.reshape(frames * slices, -1))
                areas, centres = _outline(classed, left, classes)
                holds.append(areas.reshape(frames * slices, -1) > 0)
                for frame in range(frames):
                    whole = case.drawn[frame].all()
                    common = [row, *keys, slices, case.slice_mm / pixel_mm, step, whole]
                    odds = BETWEEN_WEIGHT**part * _slice_weights(areas[frame][:, 1:classes] > 0)
                    for z in np.flatnonzero(case.drawn[frame].any(axis=1)):
                        targets.append([z, *common, *centres[frame, z]])
                        shares.append(odds[z])
                    row += slices
            weights += list(np.divide(shares, sum(shares)))
        self.images = torch.cat(images).float()
        self.labels = torch.cat(labels)
        self.holds = torch.from_numpy(np.concatenate(holds)).to(device)
        self.allowed = torch.from_numpy(_allowed(np.concatenate(drawn))).to(device)
        self.targets = torch.tensor(np.array(targets, np.float32), device=device)
        self.weights = torch.tensor(weights, dtype=torch.float32, device=device)


def load_stacks(dataset: Any, case: str, pixel_mm: float, device: torch.device) -> Stacks:
    """A preprocessed case on the bank's pixels, centred on its labels."""
    data, seg, _, properties = dataset.load_case(case)
    kept = properties["kept_frames"]
    drawn = unfold(properties["drawn"], properties["frames"])[kept]
    classes = drawn.shape[-1] + 1
    images, labels = (
        torch.from_numpy(unfold(each[0], len(kept))).to(device) for each in (data, seg)
    )
    inside = ((labels > 0) & (labels < classes)).sum(dim=(0, 1)).cpu().numpy() + 1e-9
    axes = []
    for size, mm, profile in zip(
        inside.shape, properties["spacing"][1:], (inside.sum(1), inside.sum(0)), strict=True
    ):
        centre = np.average(np.arange(size), weights=profile)
        index = centre + (torch.arange(SIDE) - (SIDE - 1) / 2) * FINENESS * pixel_mm / mm
        axes.append((2 * index + 1) / size - 1)
    grid = torch.stack(torch.meshgrid(axes[::-1], indexing="xy"), dim=-1).float().to(device)[None]

    def resampled(stack: Tensor, mode: str) -> Tensor:
        return F.grid_sample(stack[None].float(), grid, mode, align_corners=False)[0]

    values = range(classes + 1)
    return Stacks(
        torch.stack([resampled(stack, "bicubic").half() for stack in images]),
        torch.stack(
            [
                torch.stack([resampled(stack == v, "bilinear") for v in values]).max(0)[1].byte()
                for stack in labels
            ]
        ),
        drawn,
        properties["key_frames"],
        properties["slice_mm"],
        # Thin slices are many, and the valve plane crosses several between the two frames.
        len(kept) == 2 and bool(drawn.all()) and properties["slice_mm"] > 3.5 * pixel_mm,
    )


def _outline(labels: Tensor, left: Sequence[int], classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Per frame and slice, the area of each label, and the centre of the LV."""
    areas = torch.stack([(labels == each).sum(dim=(2, 3)) for each in range(classes + 1)], dim=-1)
    inside = torch.isin(labels, labels.new_tensor(left))
    index = (torch.arange(SIDE, device=labels.device) - (SIDE - 1) / 2) * FINENESS
    moments = torch.stack([(inside.sum(dim=axis) * index).sum(dim=-1) for axis in (3, 2)], dim=-1)
    centres = moments / inside.sum(dim=(2, 3)).clamp(min=1)[..., None]
    return areas.cpu().numpy(), centres.cpu().numpy()


def _slice_weights(shown: np.ndarray) -> np.ndarray:
    """Most for the slices on either side of where a class begins or ends."""
    changes = np.pad((shown[1:] != shown[:-1]).any(axis=1), 1)
    return np.select([changes[1:] | changes[:-1], shown.any(axis=1)], [END_WEIGHT, 1], EMPTY_WEIGHT)


def _allowed(drawn: np.ndarray) -> np.ndarray:
    classes = drawn.shape[1] + 1
    allowed = np.tile(np.vstack([np.eye(classes), np.ones(classes)]) > 0, (len(drawn), 1, 1))
    allowed[:, 0, 1:] = ~drawn
    return allowed
