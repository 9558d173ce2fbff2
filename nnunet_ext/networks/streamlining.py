"""Loading and running a trained network faster, without changing what it computes."""

from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torch.overrides import TorchFunctionMode

from nnunet_ext.networks.blocks import Block, UpBlock, relu_

SMALL_VOLUME_ROWS = 20_480  # channels x depth x height; above it, PyTorch chooses well


class WithoutRandomKernels(TorchFunctionMode):
    """For building a network that will be loaded: drawing 100 million weights takes a second."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensor = args[0] if args else kwargs.get("tensor")
        if func is nn.init.kaiming_uniform_ and isinstance(tensor, nn.Parameter):
            return tensor
        return func(*args, **kwargs)


class _OneDnnConv3d(nn.Conv3d):
    """For a single small volume, PyTorch would choose a kernel that is many times slower."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or len(x) > 1 or x.shape[1:4].numel() > SMALL_VOLUME_ROWS:
            return super().forward(x)
        # An input in oneDNN's layout leaves it no choice.
        y = super().forward(x.to_mkldnn()).to_dense()
        return y.contiguous(memory_format=torch.channels_last_3d)


class _ChannelsLastInstanceNorm(nn.InstanceNorm3d):
    """In 2D or 3D. PyTorch's own changes the layout, and takes five times as long on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu:
            return F.instance_norm(x, weight=self.weight, bias=self.bias, eps=self.eps)
        space = tuple(range(2, x.ndim))
        weight, bias = (each.view(-1, *[1] * len(space)) for each in (self.weight, self.bias))
        mean = x.mean(space, keepdim=True)
        squares = (x - mean).square_()
        scale = weight * (squares.mean(space, keepdim=True) + self.eps).rsqrt()
        return torch.addcmul(bias - mean * scale, x, scale, out=squares)


class _MergedUpBlock(nn.Module):
    """Enlarging and then convolving is one transposed convolution, with nothing to concatenate."""

    SIDES = (slice(0, 1), slice(1, -1), slice(-1, None))

    @torch.no_grad()
    def __init__(self, block: Any) -> None:
        super().__init__()
        enlarge, join = block.enlarge, block.join[0]
        own, skipped = (each.clone() for each in join.weight.chunk(2, dim=1))
        own[..., 1, 1] += block.residual * torch.eye(len(own))
        self.enlarged = nn.Parameter(F.conv2d(enlarge.weight, own, padding=2))
        self.skipped = nn.Parameter(skipped)
        biases = F.conv2d(enlarge.bias[:, None, None].expand(-1, 3, 3), own, join.bias, padding=1)
        self.bias = nn.Parameter(biases[:, 1, 1].clone())
        self.at_borders = nn.Parameter(biases - biases[:, 1:2, 1:2])  # where the padding has none

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        y = F.conv2d(skip, self.skipped, self.bias, padding=1)
        y += F.conv_transpose2d(x, self.enlarged, stride=2, padding=1)
        for (i, rows), (j, columns) in product(enumerate(self.SIDES), repeat=2):
            if (i, j) != (1, 1):
                y[..., rows, columns].add_(self.at_borders[:, i, j, None, None])
        return relu_(y)


def streamline(network: nn.Module) -> None:
    """Switch to inference for good, with batch normalisation merged into the convolutions."""
    for module in list(network.eval().modules()):
        if isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward:
            _fold_normalisation(module)
        if isinstance(module, Block) and module.first[0].in_channels == 1 and module.shortcut:
            module.shortcut = _copier(module.first[0])
        if (
            type(module) in (nn.InstanceNorm2d, nn.InstanceNorm3d)
            and module.affine
            and not module.track_running_stats
        ):
            module.__class__ = _ChannelsLastInstanceNorm
    for blocks in [each for each in network.modules() if isinstance(each, nn.ModuleList)]:
        for index, block in enumerate(blocks):
            if isinstance(block, UpBlock) and block.enlarge.stride == (2, 2):
                blocks[index] = _MergedUpBlock(block)
    for module in network.modules() if torch.backends.mkldnn.is_available() else ():
        if (
            type(module) is nn.Conv3d
            and module.padding_mode == "zeros"
            and not isinstance(module.padding, str)
            and max(module.kernel_size) > 1
        ):
            module.__class__ = _OneDnnConv3d


def _copier(first: Any) -> nn.Conv2d:
    """One channel to many. Broadcasting it over channels that lie last is five times slower."""
    with WithoutRandomKernels():
        copier = nn.Conv2d(1, first.out_channels, 1, bias=False)
    copier.weight = nn.Parameter(first.weight.new_ones(copier.weight.shape))
    return copier


def _fold_normalisation(layers: Any) -> None:
    for index in range(1, len(layers)):
        convolution, norm = layers[index - 1], layers[index]
        if (
            type(convolution) in (nn.Conv2d, nn.Conv3d)
            and type(norm) in (nn.BatchNorm2d, nn.BatchNorm3d)
            and norm.track_running_stats
        ):
            layers[index - 1], layers[index] = fuse_conv_bn_eval(convolution, norm), nn.Identity()
