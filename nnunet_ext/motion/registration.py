"""Diffeomorphic registration of image pairs, by ANTs SyN or by our fast engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from loky import get_reusable_executor
from torch import Tensor

from nnunet_ext.errors import InputError
from nnunet_ext.hardware import batch_voxels, choose_device, usable_cores
from nnunet_ext.jobs import end_with_parent
from nnunet_ext.motion import demons
from nnunet_ext.motion.ants_engine import WORKER_ENVIRONMENT, syn
from nnunet_ext.motion.demons import Demons
from nnunet_ext.motion.warping import resize, smooth

ENGINES = ("ants", "fast")


@dataclass(frozen=True)
class Task:
    """How both engines go about one kind of registration."""

    voxel_mm: float  # finer images are shrunk to this
    ants: dict[str, Any]
    fast: Demons


def _syn(
    metric: str, iterations: tuple[int, ...], flow: float, total: float, radius: int = 2
) -> dict[str, Any]:
    return {
        "syn_metric": metric,
        "syn_sampling": radius,
        "reg_iterations": iterations,
        "flow_sigma": flow,
        "total_sigma": total,
    }


ACROSS_SLICES = Task(
    1.2, _syn("CC", (30, 15, 0), 3, 0.3, 3), Demons(((4, 20), (2, 20), (1, 10)), 3.0, 0.9, 3e-3)
)
ACROSS_FRAMES = Task(
    1.2, _syn("meansquares", (15, 8), 12, 0.3), Demons(((4, 4), (2, 6), (1, 4)), 4.0, 0.7, 2e-3)
)
ACROSS_VOLUMES = Task(
    2.5, _syn("meansquares", (12, 2), 3, 0), Demons(((2, 6), (1, 5)), 1.5, 0.0, 1e-3)
)


def check_engine(engine: str) -> None:
    if engine not in ENGINES:
        raise InputError(f"unknown engine {engine!r}; expected {' or '.join(ENGINES)}.")


def shrunk(
    images: np.ndarray, spacing_mm: Sequence[float], task: Task
) -> tuple[Tensor, list[float]]:
    """``(n, *space)`` images as ``(n, 1, *smaller)`` from about 0 to 1, and their new spacing."""
    low, high = np.percentile(images[..., ::3, ::3], [1, 99.5])
    ratios = np.maximum(task.voxel_mm / np.asarray(spacing_mm), 1)
    space = np.maximum(np.rint(images.shape[1:] / ratios), 4).astype(int).tolist()
    small = [
        resize(
            smooth(
                torch.from_numpy(image.astype(np.float32, order="C"))[None, None],
                (0.4 * (ratios - 1)).tolist(),
            ),
            space,
        )
        for image in images
    ]
    scaled = ((torch.cat(small) - low) / max(high - low, 1e-6)).clamp(0, 1)
    return scaled, (np.multiply(spacing_mm, images.shape[1:]) / space).tolist()


def register_pairs(
    fixed: Tensor, moving: Tensor, spacing_mm: Sequence[float], task: Task, engine: str
) -> tuple[Tensor, Tensor]:
    """Per pair, the field that pulls ``moving`` onto ``fixed``, and its inverse."""
    check_engine(engine)
    if engine == "fast":
        device = choose_device()
        size = max(usable_cores(), batch_voxels(device) // fixed[0].numel())
        batches = zip(fixed.to(device).split(size), moving.to(device).split(size), strict=True)
        forward, backward = zip(
            *(demons.register(*pair, task.fast) for pair in batches), strict=True
        )
        return torch.cat(forward).cpu(), torch.cat(backward).cpu()
    pool = get_reusable_executor(
        usable_cores(), env=WORKER_ENVIRONMENT, initializer=end_with_parent, timeout=60
    )
    jobs = [
        pool.submit(syn, a[0].numpy(), b[0].numpy(), spacing_mm, task.ants)
        for a, b in zip(fixed, moving, strict=True)
    ]
    fields = torch.from_numpy(np.stack([job.result() for job in jobs]))
    return fields[:, 0], fields[:, 1]


def register_cycle(
    images: np.ndarray, spacing_mm: Sequence[float], links: list[int], engine: str
) -> tuple[Tensor, Tensor]:
    """Register each of the ``links`` of ``(frame, *space)`` images with the next in the cycle."""
    task = ACROSS_FRAMES if images.ndim == 3 else ACROSS_VOLUMES
    small, small_mm = shrunk(images, spacing_mm, task)
    return register_pairs(small[links], small.roll(-1, 0)[links], small_mm, task, engine)
