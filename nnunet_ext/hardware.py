"""The cores and the device that a job may use."""

import ctypes
import gc
import os
import platform
import re
import shutil
import sys
from typing import TYPE_CHECKING

from nnunet_ext.errors import InputError

if TYPE_CHECKING:
    import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # glibc's malloc.h
CPU_BATCH_VOXELS = 400_000  # more falls out of the cache
CUDA_BATCH_VOXELS = 2**24  # more would pass the 32-bit indices of some kernels
CUDA_BYTES_PER_VOXEL = 3000  # a generous bound for a full-size network in half precision
KEPT_BYTES = 256 * 2**20
LONG_FRAMES = 50  # for a shorter scan, taking memory anew would cost more than it is worth
YOUNG_OBJECTS = 50_000  # between two searches for cycles


def usable_cores() -> int:
    """The cores that the scheduler, a container's quota and ``OMP_NUM_THREADS`` leave to us."""
    from loky import cpu_count

    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cpu_count(), int(limit)) if limit.isdecimal() and int(limit) else cpu_count()


class _SpareImports:
    """What imports make lives for good. Searching it for cycles would add a fifth to their time."""

    modules = 0

    def __call__(self, phase: str, _: dict[str, int]) -> None:
        if phase == "start" and self.modules != len(sys.modules):
            self.modules = len(sys.modules)
            gc.freeze()


def tune_cpu() -> None:
    """Use no more threads than cores, and reuse freed tensors' memory.

    By default glibc returns each large block to the system, which must zero it again. This changes
    the whole process, so it is for commands and our own workers, never for a user's program.
    """
    gc.set_threshold(YOUNG_OBJECTS, 2)
    if not any(isinstance(each, _SpareImports) for each in gc.callbacks):
        gc.callbacks.append(_SpareImports())
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle threads would spin
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    elif usable_cores() < (os.cpu_count() or 1):
        os.environ["OMP_NUM_THREADS"] = str(usable_cores())
    if glibc := _glibc():
        for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            glibc.mallopt(setting, KEPT_BYTES)
        glibc.mallopt(_M_ARENA_MAX, 1)  # so that threads reuse it too


def release_memory(frames: int) -> None:
    """Give back the freed blocks that small, lasting ones keep from being used again."""
    if frames > LONG_FRAMES and (glibc := _glibc()):
        glibc.malloc_trim(0)


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def check_device(name: "str | torch.device") -> str:
    if not re.fullmatch(r"auto|(cpu|cuda)(:\d+)?", str(name)):
        raise InputError(f"unknown device {name!r}; expected auto, cpu, cuda or cuda:N.")
    return str(name)


def has_gpu(device: str) -> bool:
    """Whether ``device`` means a GPU here. Without a driver, PyTorch is not imported."""
    if device == "cpu" or (device == "auto" and not shutil.which("nvidia-smi")):
        return False
    return choose_device(device).type == "cuda"


def choose_device(name: str = "auto") -> "torch.device":
    """CUDA where there is one, else the CPU. A device asked for by name is never replaced."""
    import torch

    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = check_device(name).partition(":")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"PyTorch sees no device {name}. Pass -device cpu to run without a GPU.")
    return torch.device(name)


def has_bfloat16(device: "torch.device") -> bool:
    """Whether it computes in bfloat16 itself. Emulating that is slower than full precision."""
    import torch

    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    can_tell = hasattr(torch.cpu, "get_capabilities")  # older versions cannot
    return can_tell and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def batch_voxels(device: "torch.device") -> int:
    """How many input voxels to work on at once: on a GPU, as many as its free memory holds."""
    import torch

    if device.type != "cuda":
        return CPU_BATCH_VOXELS
    # The driver counts as used what PyTorch has freed and keeps for itself.
    kept = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return min(
        (torch.cuda.mem_get_info(device)[0] + kept) // CUDA_BYTES_PER_VOXEL, CUDA_BATCH_VOXELS
    )
