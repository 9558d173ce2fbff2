"""Optical-flow feature aggregation: Algorithm 1 of Yan et al., MICCAI 2018."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from nnunet_ext.motion.flow import optical_flow
from nnunet_ext.motion.warping import compose, warp

Neighbour = tuple[Tensor, Tensor, Tensor]
"""A neighbouring frame's features, the flow from the target to it, and whether it exists."""


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(dim=1, keepdim=True)


def aggregate(target: Tensor, neighbours: Iterable[Neighbour], *, normalise: bool) -> Tensor:
    """Sum of the warped features, each weighted per pixel by its likeness to the target's.

    The weight is the cosine between the channel-wise softmax of both; the target's own is 1.
    """
    reference = target.softmax(dim=1)
    reference = reference * _dot(reference, reference).rsqrt()
    total, weights = target, torch.ones_like(target[:, :1])
    for features, flow, present in neighbours:
        warped = warp(features, flow)
        shares = warped.softmax(dim=1)
        weight = _dot(shares, reference) * _dot(shares, shares).rsqrt() * present.view(-1, 1, 1, 1)
        total, weights = torch.addcmul(total, weight, warped), weights + weight
    return total / weights if normalise else total


def window_neighbours(frames: Tensor, features: Sequence[Tensor]) -> Iterator[Neighbour]:
    """Neighbours of the middle frame of ``(batch, 2k+1, y, x)`` windows.

    ``features`` holds a ``(batch, channel, y, x)`` tensor per frame. A constant frame stands for
    one past the end of the series.
    """
    k = frames.shape[1] // 2
    present = frames.amax(dim=(2, 3)) > frames.amin(dim=(2, 3))
    for direction in (-1, 1):
        flow = None
        for j in range(k + direction, k + direction * (k + 1), direction):
            step = optical_flow(frames[:, j - direction, None], frames[:, j, None])
            flow = step if flow is None else compose(flow, step)
            yield features[j], flow, present[:, j]


def sequence_neighbours(
    frames: Tensor, features: Tensor, *, k: int, cyclic: bool, slices: int = 1
) -> Iterator[Neighbour]:
    """Neighbours of every frame in ``(time * slices, 1, y, x)``, from one flow per pair."""
    images = torch.arange(len(frames), device=frames.device)
    for direction in (-slices, slices) if k else ():
        flow = step = optical_flow(frames, frames.roll(-direction, 0))
        for distance in range(1, k + 1):
            if distance > 1:
                flow = compose(flow, step.roll(-direction * (distance - 1), 0))
            index = images + direction * distance
            present = ((index >= 0) & (index < len(frames))) | cyclic
            yield features[index % len(frames)], flow, present
