"""Loading and running a trained network faster, without changing what it computes."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torch.overrides import TorchFunctionMode


class WithoutRandomKernels(TorchFunctionMode):
    """For building a network that will be loaded: drawing 100 million weights takes a second."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.init.kaiming_uniform_ and isinstance(kwargs["tensor"], nn.Parameter):
            return kwargs["tensor"]
        return func(*args, **kwargs or {})


class _OneDnnConv3d(nn.Conv3d):
    """For a single small volume, PyTorch would choose a kernel that is three times slower."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu:
            return super().forward(x)
        padding: Any = self.padding
        return torch.mkldnn_convolution(
            x, self.weight, self.bias, padding, self.stride, self.dilation, self.groups
        )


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


def streamline(network: nn.Module) -> None:
    """Switch to inference for good, with batch normalisation merged into the convolutions."""
    for module in list(network.eval().modules()):
        if isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward:
            _fold_normalisation(module)
        if (
            type(module) in (nn.InstanceNorm2d, nn.InstanceNorm3d)
            and module.affine
            and not module.track_running_stats
        ):
            module.__class__ = _ChannelsLastInstanceNorm
    for module in network.modules() if torch.backends.mkldnn.is_available() else ():
        if (
            type(module) is nn.Conv3d
            and module.padding_mode == "zeros"
            and not isinstance(module.padding, str)
        ):
            module.__class__ = _OneDnnConv3d


def _fold_normalisation(layers: Any) -> None:
    for index in range(1, len(layers)):
        convolution, norm = layers[index - 1], layers[index]
        if (
            type(convolution) in (nn.Conv2d, nn.Conv3d)
            and type(norm) in (nn.BatchNorm2d, nn.BatchNorm3d)
            and norm.track_running_stats
        ):
            layers[index - 1], layers[index] = fuse_conv_bn_eval(convolution, norm), nn.Identity()
