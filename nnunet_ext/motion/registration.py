"""Diffeomorphic registration of neighbouring images, by ANTs SyN or by our fast engine.

PyTorch is imported only once results are asked for, so that ANTs' workers are busy meanwhile.
"""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Self
from weakref import WeakSet

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.hardware import batch_voxels, choose_device, usable_cores
from nnunet_ext.imaging.separable import along_axes, gaussian_matrix, linear_matrix
from nnunet_ext.jobs import deaf_workers, end_with_parent
from nnunet_ext.motion.ants_engine import INSTALL, WORKER_ENVIRONMENT, find_ants, syn
from nnunet_ext.motion.shifts import best_shift, shifted
from nnunet_ext.motion.tasks import Task, relative_size

if TYPE_CHECKING:
    from torch import Tensor

ENGINES = ("auto", "ants", "fast")

Fields = tuple["Tensor", "Tensor"]
"""Per link ``i``, the field that pulls image ``i + 1`` onto image ``i``, and its inverse."""


def choose_engine(engine: str, device: str = "auto") -> str:
    """ANTs where it is installed, else ours. An engine asked for by name is never replaced."""
    if engine not in ENGINES:
        raise InputError(f"unknown engine {engine!r}; expected one of {', '.join(ENGINES)}.")
    if engine == "fast":
        return engine
    if not find_ants():
        if engine == "ants":
            raise InputError(f"ANTs is not installed. {INSTALL}, or pass --engine fast.")
        logging.getLogger(__name__).warning("ANTs is not installed, so the engine is 'fast'.")
        return "fast"
    if device not in ("auto", "cpu"):
        raise InputError(f"ANTs runs on the CPU, not on {device!r}. For a GPU, pass --engine fast.")
    return "ants"


class Registrar:
    """Starts registrations. As a context, it drops those still waiting when the block fails."""

    def __init__(self, engine: str, device: str = "auto") -> None:
        self.engine, self.device = choose_engine(engine, device), device
        self._jobs: WeakSet[Future[np.ndarray]] = WeakSet()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for job in list(self._jobs):
            job.cancel()

    def start(
        self, images: np.ndarray, spacing_mm: Sequence[float], links: list[int], task: Task
    ) -> Callable[[], Fields]:
        """Register each of the ``links`` of ``(n, *space)`` images with the next, or the first.

        The images are crops round a heart of any size. Returns a function that waits for the
        fields, which are on the task's grid and the device.
        """
        voxel_mm = task.voxel_mm * relative_size(images.shape[1:], spacing_mm)
        small, small_mm = _shrunk(images, spacing_mm, voxel_mm)
        fixed, moving = small[links], small[[(link + 1) % len(small) for link in links]]
        if not task.shifts:
            return self._start(fixed, moving, small_mm, task)
        shifts = np.array(list(map(best_shift, fixed, moving)))
        rest = self._start(fixed, np.stack(list(map(shifted, moving, shifts))), small_mm, task)
        return lambda: _with_shifts(rest(), shifts)

    def _start(
        self, fixed: np.ndarray, moving: np.ndarray, spacing_mm: list[float], task: Task
    ) -> Callable[[], Fields]:
        if self.engine == "fast":
            return lambda: _by_demons(fixed, moving, task, self.device)

        from loky import get_reusable_executor

        pool = get_reusable_executor(
            usable_cores(), env=WORKER_ENVIRONMENT, initializer=end_with_parent, timeout=60
        )
        pairs, ants = zip(fixed, moving, strict=True), str(find_ants())
        with deaf_workers():
            jobs = [pool.submit(syn, ants, *pair, spacing_mm, task.ants) for pair in pairs]
        self._jobs.update(jobs)
        return lambda: _gathered(jobs)


def _gathered(jobs: list[Future[np.ndarray]]) -> Fields:
    import torch

    fields = torch.from_numpy(np.stack([job.result() for job in jobs], axis=1))
    return fields[0], fields[1]


def _with_shifts(fields: Fields, shifts: np.ndarray) -> Fields:
    """The fields of the images as they were, from those of the shifted ones."""
    from nnunet_ext.motion.warping import compose

    forward, backward = fields
    shift = forward.new_tensor(shifts)[..., None, None].expand_as(forward)
    return forward + shift, compose(-shift, backward)


def unit_range(images: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function that takes the usual intensities of these images to between 0 and 1."""
    low, high = np.percentile(images[..., ::3, ::3], [1, 99.5]).tolist()
    return lambda image: ((image.astype(np.float32) - low) / (high - low or 1)).clip(0, 1)


def _shrunk(
    images: np.ndarray, spacing_mm: Sequence[float], voxel_mm: float
) -> tuple[np.ndarray, list[float]]:
    """The images no finer than ``voxel_mm`` and from about 0 to 1, and their new spacing."""
    ratios = np.maximum(voxel_mm / np.asarray(spacing_mm), 1)
    space = np.maximum(np.rint(images.shape[1:] / ratios), 4).astype(int).tolist()
    matrices = [
        linear_matrix(old, new) @ gaussian_matrix(old, 0.4 * (ratio - 1))
        for old, new, ratio in zip(images.shape[1:], space, ratios.tolist(), strict=True)
    ]
    small = np.stack([along_axes(each.astype(np.float32, order="C"), matrices) for each in images])
    return unit_range(images)(small), (np.multiply(spacing_mm, images.shape[1:]) / space).tolist()


def _by_demons(fixed: np.ndarray, moving: np.ndarray, task: Task, device: str) -> Fields:
    import torch

    from nnunet_ext.motion.demons import register

    where = choose_device(device)
    size = max(usable_cores(), batch_voxels(where) // fixed[0].size)
    batches = (torch.from_numpy(each).to(where)[:, None].split(size) for each in (fixed, moving))
    forward, backward = zip(
        *(register(a, b, task.fast) for a, b in zip(*batches, strict=True)), strict=True
    )
    return torch.cat(forward), torch.cat(backward)
