"""The convolutional parts of OF-net and of its U-net baseline."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

NORM_MOMENTUM = 0.1
NEVER_LOGIT = -100.0  # stock nnU-Net sums logits in half precision, where -1e4 would overflow


def _sortable(x: Tensor) -> Tensor:
    """A CPU compares bfloat16 as floats, slowly. From 0 up, the same bits sort as integers."""
    return x.view(torch.int16) if x.dtype == torch.bfloat16 and x.is_cpu else x


def relu_(x: Tensor) -> Tensor:
    if x.requires_grad:
        return x.relu_()
    _sortable(x).clamp_min_(0)
    return x


def max_pooled(x: Tensor) -> Tensor:
    """Half the size, for even sizes and no negative values. PyTorch's also finds the indices."""
    if x.requires_grad:
        return F.max_pool2d(x, 2)
    values = _sortable(x)
    rows = torch.maximum(values[..., ::2, :], values[..., 1::2, :])
    return torch.maximum(rows[..., ::2], rows[..., 1::2]).view(x.dtype)


class ConvNorm(nn.Sequential):
    """Convolution and batch normalisation."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, dilation: int = 1) -> None:
        padding = dilation * (kernel // 2)
        super().__init__(
            nn.Conv2d(inputs, outputs, kernel, padding=padding, dilation=dilation, bias=False),
            nn.BatchNorm2d(outputs, momentum=NORM_MOMENTUM),
        )


class Block(nn.Module):
    """Two 3 x 3 convolutions, with or without a shortcut round them."""

    def __init__(self, inputs: int, outputs: int, *, residual: bool, dilation: int = 1) -> None:
        super().__init__()
        self.first = ConvNorm(inputs, outputs, dilation=dilation)
        self.second = ConvNorm(outputs, outputs, dilation=dilation)
        self.shortcut: nn.Module | None = None
        if residual:
            # A single input channel is broadcast over the outputs.
            same = inputs in (1, outputs)
            self.shortcut = nn.Identity() if same else ConvNorm(inputs, outputs, kernel=1)

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(relu_(self.first(x)))
        if self.shortcut is not None:
            y += self.shortcut(x)
        return relu_(y)


class UpBlock(nn.Module):
    """One step of the expanding path: enlarge, join the skip connection, convolve."""

    def __init__(self, inputs: int, outputs: int, *, stride: int, residual: bool) -> None:
        super().__init__()
        self.enlarge = nn.ConvTranspose2d(inputs, outputs, stride, stride)
        self.join = ConvNorm(2 * outputs, outputs)
        self.residual = residual

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = self.enlarge(x)
        y = self.join(torch.cat([x, skip], dim=1))
        if self.residual:
            y += x
        return relu_(y)


class SegmentationNet(nn.Module):
    """The U shape after the first stage. Its last ``dilated_stages`` dilate in place of pooling."""

    def __init__(
        self, widths: Sequence[int], classes: int, *, residual: bool, dilated_stages: int
    ) -> None:
        super().__init__()
        self.pooled_stages = len(widths) - 1 - dilated_stages
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for stage, (narrow, wide) in enumerate(pairwise(widths), start=1):
            pools = stage <= self.pooled_stages
            dilation = 1 if pools else 2 ** (stage - self.pooled_stages)
            block = Block(narrow, wide, residual=residual, dilation=dilation)
            self.down.append(nn.Sequential(nn.MaxPool2d(2) if pools else nn.Identity(), block))
            self.up.append(UpBlock(wide, narrow, stride=2 if pools else 1, residual=residual))
        self.heads = nn.ModuleList(nn.Conv2d(width, classes, 1) for width in widths[:3])

    def forward(self, x: Tensor, outputs: int = 1) -> list[Tensor]:
        """Logits at full, half and quarter resolution, as many as ``outputs``."""
        skips = []
        for down in self.down:
            skips.append(x)
            x = down(x)
        logits = []
        for stage in reversed(range(len(self.up))):
            x = self.up[stage](x, skips[stage])
            if stage < outputs:
                logits.append(self.heads[stage](x))
        return logits[::-1]
