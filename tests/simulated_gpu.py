"""A stand-in for CUDA that computes on the CPU, for the mistakes that need no GPU to find.

It keeps track of which tensors were sent to the device, and fails where CUDA would: on mixing them
with others, and on handing them to NumPy. Mixed precision is the CPU's own, in half precision.
"""

from contextlib import contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
FREE_BYTES = 8 * 2**30
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__"}


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def placed(result, gpu):
    for each in tree_leaves(result):
        if isinstance(each, Tensor):
            each.untyped_storage().on_gpu = gpu
    return result


class Placement(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.ran = set()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        gpu = any(map(on_gpu, tensors))
        if gpu and name == "__get__":
            answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            if (attribute := getattr(func.__self__, "__name__", "")) in answers:
                return answers[attribute]
        if name in ("to", "cpu"):
            device, dtype = (CPU, None) if name == "cpu" else self._destination(args, kwargs)
            if device is not None:
                layout = kwargs.get("memory_format", torch.preserve_format)
                moves = (device.type == "cuda") != gpu
                moved = args[0].to(CPU, dtype, copy=moves, memory_format=layout)
                return placed(moved, device.type == "cuda")
        elif kwargs.get("device") is not None:
            gpu, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
            result = func(*args, **kwargs)
            return placed(result.clone(), True) if gpu else result
        if not gpu or name in MAY_MIX:
            return func(*args, **kwargs)
        if name in ("numpy", "__array__", "mkldnn_convolution"):
            raise TypeError(f"{name} of a tensor on the GPU")
        indexes = name in ("__getitem__", "__setitem__") and on_gpu(args[0])
        if not indexes and any(each.ndim and not on_gpu(each) for each in tensors):
            raise RuntimeError(f"{name} got tensors on both devices")
        self.ran.add(name)
        return placed(func(*args, **kwargs), True)

    @staticmethod
    def _destination(args, kwargs):
        return torch._C._nn._parse_to(*args[1:], **kwargs)[:2]


@contextmanager
def simulated_gpu():
    """Gives the names of the functions that ran on the device."""
    autocast = torch.autocast
    with (
        mock.patch.multiple(
            torch.cuda,
            is_available=lambda: True,
            device_count=lambda: 1,
            memory_reserved=lambda device: 0,
            memory_allocated=lambda device: 0,
            mem_get_info=lambda device: (FREE_BYTES, FREE_BYTES),
        ),
        mock.patch.object(
            torch, "autocast", lambda kind, enabled=True: autocast("cpu", torch.half, enabled)
        ),
        mock.patch.object(torch.accelerator, "current_accelerator", return_value=None),
        Placement() as mode,
    ):
        yield mode.ran
