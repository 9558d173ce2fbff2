"""One ANTs SyN registration. Runs in a single-threaded worker, which makes it repeat exactly."""

from collections.abc import Sequence
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

WORKER_ENVIRONMENT = {
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": "1",
    "ANTS_RANDOM_SEED": "1",
    "OMP_NUM_THREADS": "1",
}


def syn(
    fixed: np.ndarray, moving: np.ndarray, spacing: Sequence[float], settings: dict[str, Any]
) -> np.ndarray:
    """The fields from ``fixed`` to ``moving`` and back, as ``(2, axis, *space)`` in voxels."""
    import ants

    images = [ants.from_numpy(image, spacing=tuple(spacing)) for image in (fixed, moving)]
    with TemporaryDirectory(prefix="nnunet_ext-") as scratch:
        prefix = f"{scratch}/"
        ants.registration(
            *images, "SyNOnly", initial_transform="identity", outprefix=prefix, **settings
        )
        fields = [
            ants.image_read(f"{prefix}1{name}.nii.gz").numpy() for name in ("Warp", "InverseWarp")
        ]
    return np.moveaxis(np.stack(fields) / np.array(spacing, np.float32), -1, 1)
