"""Training on images in which only some structures were drawn.

The preprocessor gives background pixels of such an image a code that means "background, or any
undrawn structure". Being a label value, it passes through every spatial augmentation.
With ``n`` classes, ``ignore`` is ``n`` and the codes follow it, with a bit for each of the first
structures. The bits of any others fill further channels, which are the same all over an image.
"""

from functools import cache

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.nn.functional import all_reduce

BITS = 7  # structures per channel


def _packed(flags: np.ndarray) -> np.ndarray:
    return flags @ (1 << np.arange(flags.shape[1]))


def encode(labels: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """Code ``(row, y, x)`` labels, given ``(row, structure)`` flags of what was drawn."""
    ignore, undrawn = drawn.shape[1] + 1, _packed(~drawn[:, :BITS])[:, None, None]
    coded = np.where((labels == 0) & (undrawn > 0), ignore + undrawn, labels)
    return coded.astype(np.int8 if drawn.shape[1] < BITS else np.int16)


def channels(labels: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """``encode`` and the further channels, as ``(channel, row, y, x)``."""
    coded = encode(labels, drawn)
    further = (_packed(~drawn[:, at : at + BITS]) for at in range(BITS, drawn.shape[1], BITS))
    return np.stack([coded, *(np.full_like(coded, bits[:, None, None]) for bits in further)])


@cache
def _classes_by_code(classes: int, device: torch.device) -> Tensor:
    bits = min(classes - 1, BITS)
    allowed = np.zeros((classes + 2**bits, classes), dtype=np.float32)
    allowed[:classes] = np.eye(classes)
    allowed[classes:, 0] = 1
    allowed[classes:, 1 : bits + 1] = np.arange(2**bits)[:, None] >> np.arange(bits) & 1
    allowed[classes] = 1
    return torch.from_numpy(allowed).to(device)


def _allowed(target: Tensor, classes: int) -> Tensor:
    """Per pixel of a ``(batch, channel, y, x)`` target, the classes that it may be, last."""
    allowed = _classes_by_code(classes, target.device)[target[:, 0].long()]
    if target.shape[1] > 1:
        packed = target[:, 1:].flatten(2).amax(dim=2).long()  # padding is 0
        undrawn = (packed[..., None] >> torch.arange(BITS, device=target.device) & 1).flatten(1)
        open_to = allowed[..., :1] * undrawn[:, None, None, : classes - 1 - BITS]
        allowed[..., BITS + 1 :] = allowed[..., BITS + 1 :].maximum(open_to)
    return allowed


def overlaps(probabilities: Tensor, target: Tensor) -> Tensor:
    """Intersection, predicted size and true size of each structure, where it was drawn."""
    return overlaps_where(probabilities, _allowed(target, probabilities.shape[1]))


def overlaps_where(probabilities: Tensor, allowed: Tensor) -> Tensor:
    """The same from the classes that the labels leave possible, as ``(..., class)`` of 0 and 1."""
    truth, allowed = allowed[..., 1:] * (1 - allowed[..., :1]), allowed[..., 1:]
    predicted = probabilities.movedim(1, -1)[..., 1:] * (1 - allowed + truth)
    return torch.stack(
        [part.flatten(0, -2).sum(0) for part in (predicted * truth, predicted, truth)]
    )


class PartialLabelLoss(nn.Module):
    """Cross-entropy plus batch Dice, with undrawn structures merged with the background."""

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        probabilities, classes = logits.float().softmax(dim=1), logits.shape[1]
        likelihood = (probabilities.movedim(1, -1) * _allowed(target, classes)).sum(dim=-1)
        labelled = (target[:, 0] != classes).sum().clamp(min=1)
        cross_entropy = -(likelihood + 1e-12).log().sum() / labelled
        sums = overlaps(probabilities, target)
        both, predicted, truth = all_reduce(sums) if dist.is_initialized() else sums
        return cross_entropy - ((2 * both + 1e-5) / (predicted + truth + 1e-5)).mean()
