"""What the context network is asked to get right."""

import torch
import torch.nn.functional as F
from torch import Tensor

from nnunet_ext.networks.context_net import ContextNet, Reading
from nnunet_ext.plugin.cine.partial_labels import overlaps_where
from nnunet_ext.plugin.context.planes import COARSE, Batch

PRESENCE_WEIGHT = 0.15
NEAR_PIXELS = 5  # of the rough labels
LEAST_PIXELS = 4
NEAR_PLANES = (slice(1, 3), slice(4, 6))  # the key frames and the next slice on either side


def context_loss(network: ContextNet, reading: Reading, batch: Batch) -> Tensor:
    """Cross-entropy and Dice of the shapes, and the cross-entropy of the decisions per slice."""
    shapes, presence = reading
    allowed, members = batch.allowed, network.members
    certain = allowed.sum(dim=1, keepdim=True) == 1
    sure, possible = (
        each.sum(dim=(2, 3)).float() @ members.T for each in (allowed & certain, allowed)
    )
    if network.judged:
        allowed = allowed | _excused(batch, possible == 0, members)
    # A tilted plane that grazes a ventricle must not teach that atria belong to it.
    present = (sure >= LEAST_PIXELS) & (batch.slice_holds.float() @ members.T > 0)
    absent = (possible == 0) | (batch.slice_allows.float() @ members.T == 0)
    logs = shapes.log_softmax(dim=1)
    loss = -logs.masked_fill(~allowed, -1e4).logsumexp(dim=1).mean()
    both, predicted, truth = overlaps_where(logs.exp(), allowed.movedim(1, -1).float())
    loss = loss - ((2 * both + 1e-5) / (predicted + truth + 1e-5)).mean()
    errors = F.binary_cross_entropy_with_logits(presence, present.float(), reduction="none")
    return loss + PRESENCE_WEIGHT * (errors * (present | absent)).mean()


def _excused(batch: Batch, absent: Tensor, members: Tensor) -> Tensor:
    """Where a shape may be drawn although its group is absent, since it lies next door."""
    beside = torch.cat([batch.rough_labels[:, planes] for planes in NEAR_PLANES], dim=1)
    seen = torch.stack([(beside == value).any(dim=1) for value in range(members.shape[1])], dim=1)
    near = (members @ seen.flatten(2).float()) * absent[..., None]
    near = (members.T @ near).view(seen.shape)
    near = F.max_pool2d(near, 2 * NEAR_PIXELS + 1, stride=1, padding=NEAR_PIXELS)
    return F.interpolate(near, scale_factor=COARSE) > 0
