"""One ANTs SyN registration. Runs in a single-threaded worker, which makes it repeat exactly."""

from collections.abc import Sequence
from contextlib import chdir
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from nnunet_ext.motion.tasks import SyN

CC_RADIUS_VOXELS, STEP_VOXELS = 2, 0.2
WORKER_ENVIRONMENT = {
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": "1",
    "ANTS_RANDOM_SEED": "1",
    "OMP_NUM_THREADS": "1",
}


@cache
def _programs() -> Any:
    """ANTsPy's compiled library alone: the package takes 1.6 s to import, mostly for plots."""
    package: Any = find_spec("ants")
    library: Any = PathFinder.find_spec("ants.lib", package.submodule_search_locations)
    module = module_from_spec(library)
    library.loader.exec_module(module)
    return module


def syn(
    fixed: np.ndarray, moving: np.ndarray, spacing_mm: Sequence[float], settings: SyN
) -> np.ndarray:
    """The fields from ``fixed`` to ``moving`` and back, as ``(2, axis, *space)`` in voxels."""
    import SimpleITK as sitk

    levels = range(len(settings.iterations))[::-1]
    # Relative paths, since ANTs would split a TMPDIR such as PBS's at its brackets.
    with TemporaryDirectory(prefix="nnunet_ext-") as scratch, chdir(scratch):
        files = "fixed.mha", "moving.mha"
        for values, file in zip((fixed, moving), files, strict=True):
            image = sitk.GetImageFromArray(values.T)
            image.SetSpacing(spacing_mm)
            sitk.WriteImage(image, file)
        options = {
            "dimensionality": fixed.ndim,
            "metric": f"{settings.metric}[{','.join(files)},1,{CC_RADIUS_VOXELS}]",
            "transform": f"SyN[{STEP_VOXELS},{settings.flow_variance},{settings.total_variance}]",
            "convergence": f"[{'x'.join(map(str, settings.iterations))},1e-7,8]",
            "smoothing-sigmas": "x".join(map(str, levels)),
            "shrink-factors": "x".join(str(2**level) for level in levels),
            "use-histogram-matching": 0,
            "float": 1,
            "output": "./",
        }
        arguments = [word for name, value in options.items() for word in (f"--{name}", str(value))]
        if code := _programs().antsRegistration(arguments):
            raise RuntimeError(f"antsRegistration failed with code {code}.")
        fields = [
            sitk.GetArrayFromImage(sitk.ReadImage(f"0{name}.nii.gz")).T
            for name in ("Warp", "InverseWarp")
        ]
    return (np.stack(fields) / np.reshape(spacing_mm, (-1, *[1] * fixed.ndim))).astype(np.float32)
