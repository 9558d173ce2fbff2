"""A 2D U-net that sees a slice in its context, and decides for the slice as a whole.

It answers two questions apart: where each structure would lie, and whether the slice belongs to
that structure at all. A slice at the valve plane so gets a whole contour and a probability, where a
plain U-net gives shreds.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunet_ext.motion.warping import smooth
from nnunet_ext.networks.blocks import NEVER_LOGIT, Block, UpBlock, max_pooled
from nnunet_ext.networks.context import UPSIDE_DOWN

HEADS = 16  # spare outputs let the bundled weights start training on other structures
JUDGED_STAGE, JUDGE_WIDTH = 3, 64
VETO_PER_LOGIT = 20.0
WALL_RING = (0.07, 0.22)  # of the blurred pool: two to three pixels outside it

Signs = tuple[int, int, int]  # along z, y and x
MIRRORS: tuple[Signs, ...] = ((1, 1, 1), (-1, 1, -1), (1, -1, -1), (-1, -1, 1))


class Reading(NamedTuple):
    """The network's answers for a batch of slices."""

    shapes: Tensor  # (slice, class, y, x): logits, supposing that every group is present
    presence: Tensor  # (slice, group): logits

    @staticmethod
    def mean(passes: "Sequence[Reading]") -> "Reading":
        if len(passes) == 1:
            return passes[0]
        return Reading(*(torch.stack(each).mean(dim=0) for each in zip(*passes, strict=True)))


class ContextNet(nn.Module):
    """Takes the ``(batch, 7, y, x)`` windows of ``networks.context``.

    ``groups`` lists the classes that are present or absent together, the LV's first. ``slices``,
    ``beat`` and ``judged`` switch off the neighbours, the key frames and the decision per slice.
    ``caution`` lowers the LV's presence after training, by that many logits times the share of
    the pool that has no wall of some thickness round it.
    """

    learnt: Tensor
    """Per class, whether the training labels held it. Other classes are never predicted."""

    members: Tensor

    def __init__(
        self,
        *,
        widths: Sequence[int],
        groups: Sequence[Sequence[int]],
        slices: bool = True,
        beat: bool = True,
        judged: bool = True,
        caution: float = 0.0,
        intensity_max: float = 1.0,
    ) -> None:
        super().__init__()
        self.caution = caution
        self.groups, self.judged, self.intensity_max = groups, judged, intensity_max
        self.slices, self.beat = slices, beat
        self.classes = 1 + sum(map(len, groups))
        self.size_multiple = 2 ** (len(widths) - 1)
        first, *rest = widths
        self.stem = Block(1, first, residual=True)
        self.context = nn.Sequential(
            nn.Conv2d(8, first, 4, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(first),
            nn.ReLU(inplace=True),
        )
        self.down = nn.ModuleList(
            Block(narrow, wide, residual=True) for narrow, wide in pairwise([2 * first, *rest])
        )
        self.bottom = Block(widths[-1], widths[-1], residual=True)
        self.up = nn.ModuleList(
            UpBlock(wide, narrow, stride=2, residual=True) for narrow, wide in pairwise(widths)
        )
        heads = max(HEADS, self.classes)
        self.head = nn.Conv2d(first, heads, 1)
        self.judge_features = nn.Conv2d(widths[JUDGED_STAGE], JUDGE_WIDTH, 1)
        self.judge = nn.Parameter(torch.randn(heads, JUDGE_WIDTH) * 0.02)
        self.register_buffer("learnt", torch.ones(heads, dtype=torch.bool))
        members = [[value in group for value in range(self.classes)] for group in groups]
        self.register_buffer("members", torch.tensor(members).float(), persistent=False)
        self.to(memory_format=torch.channels_last)

    def forward(self, windows: Tensor) -> Tensor:
        """For the stock command. Stills, and the two key frames of a cine, are mirrored."""
        is_key = (windows[:, 1:3] == windows[:, :1]).flatten(2).all(dim=2).any()
        return self.vetoed(self.read_mirrored(windows, MIRRORS if is_key else MIRRORS[:1]))

    def read_mirrored(self, windows: Tensor, mirrors: Sequence[Signs]) -> Reading:
        passes = []
        for z, *in_plane in mirrors:
            axes = [axis for axis, sign in enumerate(in_plane, start=2) if sign < 0]
            seen = windows if z > 0 else windows[:, UPSIDE_DOWN]
            shapes, presence = self.read(seen.flip(axes) if axes else seen)
            passes.append(Reading(shapes.flip(axes) if axes else shapes, presence))
        return Reading.mean(passes)

    def vetoed(self, reading: Reading) -> Tensor:
        """Logits in which a group that the slice lacks loses to the background."""
        veto = (reading.presence * VETO_PER_LOGIT).clamp(NEVER_LOGIT, 0) @ self.members
        return reading.shapes + veto[..., None, None]

    def read(self, windows: Tensor) -> Reading:
        windows = windows.to(self.head.weight.dtype)
        image = windows[:, :1]
        skips = [self.stem(image.clone(memory_format=torch.channels_last))]
        x = torch.cat([max_pooled(skips[0]), self.context(self._context(windows))], dim=1)
        for stage, block in enumerate(self.down):
            skips.append(block(max_pooled(skips[-1]) if stage else x))
        x = self.bottom(skips.pop())
        for stage in reversed(range(len(self.up))):
            x = self.up[stage](x, skips[stage])
            if stage == JUDGED_STAGE:
                features = self.judge_features(x).relu()
        assert self.head.bias is not None
        shapes = F.conv2d(x, self.head.weight[: self.classes], self.head.bias[: self.classes])
        shapes = shapes.float().contiguous()
        shapes = torch.where(self.learnt[: self.classes, None, None], shapes, NEVER_LOGIT)
        with torch.autocast(x.device.type, enabled=False):
            presence = self._judge(shapes.detach(), features.float())
        presence = presence if self.judged else torch.full_like(presence, 10)
        if self.caution and not self.training:
            presence[:, 0] -= self.caution * self._bare_share(shapes)
        return Reading(shapes, presence)

    def _context(self, windows: Tensor) -> Tensor:
        image, one, other, beside = windows.split([1, 1, 1, 4], dim=1)
        if not self.beat:
            one = other = image
        middle = (one + other) / 2  # the order of the key frames means nothing
        beside = beside if self.slices else torch.zeros_like(beside)
        parts = [image, middle, (one - other).abs(), image - middle, beside]
        return torch.cat(parts, dim=1).contiguous(memory_format=torch.channels_last)

    def _bare_share(self, shapes: Tensor) -> Tensor:
        """An atrium can be as round as a ventricle, but has next to no wall."""
        pool, wall = shapes[..., ::2, ::2].softmax(dim=1)[:, self.groups[0]].unbind(dim=1)
        near = smooth((pool[:, None] > 0.5).float(), 1.0)[:, 0]
        ring = (near > WALL_RING[0]) & (near < WALL_RING[1])
        return (ring & (wall < 0.5)).sum(dim=(1, 2)) / ring.sum(dim=(1, 2)).clamp(min=1)

    def _judge(self, shapes: Tensor, features: Tensor) -> Tensor:
        """Each group's presence, from the features where it would lie. No crop changes them."""
        shares = F.avg_pool2d(shapes[..., ::2, ::2].softmax(dim=1), 2 ** (JUDGED_STAGE - 1))
        weights = self.members @ shares.flatten(2)
        pooled = weights @ features.flatten(2).mT / (weights.sum(dim=2, keepdim=True) + 0.05)
        return (pooled * self.judge[: len(self.groups)]).sum(dim=2)
