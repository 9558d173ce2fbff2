"""One ANTs SyN registration. Runs in a single-threaded worker, which makes it repeat exactly."""

import os
import shutil
import subprocess
import sysconfig
from collections.abc import Sequence
from contextlib import chdir
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import nrrd
import numpy as np

from nnunet_ext.motion.tasks import SyN

CC_RADIUS_VOXELS, STEP_VOXELS = 2, 0.2
LIBRARY, PROGRAM = "antspyx", "antsRegistration"
INSTALL = "Install it with 'conda install -c conda-forge ants'"
WORKER_ENVIRONMENT = {
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": "1",
    "ANTS_RANDOM_SEED": "1",
    "OMP_NUM_THREADS": "1",
}


def find_ants() -> str | None:
    """The library, which has no build for Python 3.14, or else the path of the program."""
    if any(distributions(name=LIBRARY)):
        return LIBRARY
    found = shutil.which(PROGRAM, path=sysconfig.get_path("scripts")) or shutil.which(PROGRAM)
    return found and os.path.abspath(found)


def run_ants(ants: str, arguments: list[str]) -> None:
    """``antsRegistration``, by way of what ``find_ants`` found."""
    if ants == LIBRARY:
        from ants import registration  # takes two seconds, so only in the workers that get a job

        registration(arguments, None)
    elif (done := subprocess.run([ants, *arguments], capture_output=True, text=True)).returncode:
        raise OSError(f"{ants} ended with code {done.returncode}. {done.stderr[-300:]}")


def syn(
    ants: str, fixed: np.ndarray, moving: np.ndarray, spacing_mm: Sequence[float], settings: SyN
) -> np.ndarray:
    """The fields from ``fixed`` to ``moving`` and back, as ``(2, axis, *space)`` in voxels."""
    # ITK's tolerances are absolute, and would treat a mouse's pixels differently from ours.
    spacing = np.divide(spacing_mm, min(spacing_mm))
    levels = range(len(settings.iterations))[::-1]
    options = {
        "dimensionality": fixed.ndim,
        "metric": f"{settings.metric}[fixed.nrrd,moving.nrrd,1,{CC_RADIUS_VOXELS}]",
        "transform": f"SyN[{STEP_VOXELS},{settings.flow_variance},{settings.total_variance}]",
        "convergence": f"[{'x'.join(map(str, settings.iterations))},1e-7,8]",
        "smoothing-sigmas": "x".join(map(str, levels)),
        "shrink-factors": "x".join(str(2**level) for level in levels),
        "use-histogram-matching": 0,
        "float": 1,
        "output": "field",
    }
    # Relative paths, since ANTs would split a TMPDIR such as PBS's at its brackets.
    with TemporaryDirectory(prefix="nnunet_ext-") as scratch, chdir(scratch):
        for name, image in (("fixed.nrrd", fixed), ("moving.nrrd", moving)):
            nrrd.write(name, image.astype(np.float32), {"spacings": spacing, "encoding": "raw"})
        run_ants(ants, [word for key in options for word in (f"--{key}", str(options[key]))])
        files = Path("field0Warp.nii.gz"), Path("field0InverseWarp.nii.gz")
        fields = np.stack([nib.Nifti1Image.from_filename(file).get_fdata() for file in files])
    fields = fields.reshape(2, *fixed.shape, -1) / spacing
    return np.moveaxis(fields, -1, 1).astype(np.float32, order="C")
