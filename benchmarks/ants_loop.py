"""The peer for propagation: a plain loop over ANTs' SyNOnly defaults, on the same heart crop.

    python benchmarks/ants_loop.py {slices,phases} IMAGE LABELS OUTPUT

Each unlabelled image is registered once, to the nearest labelled one. The paths may be folders.
It uses the ANTs that our commands would: antspyx, or else the programs with antspyx's defaults.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import nrrd
import numpy as np

from nnunet_ext.imaging.geometry import THICK_SLICE_RATIO, bounding_box
from nnunet_ext.motion.ants_engine import LIBRARY, find_ants

MARGIN_MM = 15.0
COMMANDS = (
    "antsRegistration -r [fixed.nrrd,moving.nrrd,1] -m mattes[fixed.nrrd,moving.nrrd,1,32] "
    "-t SyN[0.2,3,0] -c [40x20x0,1e-7,8] -s 2x1x0 -f 4x2x1 -u 0 -z 1 --float 1 -o to",
    "antsApplyTransforms -i drawn.nrrd -r fixed.nrrd -n GenericLabel -t to1Warp.nii.gz "
    "-t to0GenericAffine.mat -o carried.nrrd",
)


def by_library(arrays, spacing, scratch):
    import ants

    fixed, moving, drawn = (ants.from_numpy(each, spacing=spacing) for each in arrays)
    found = ants.registration(fixed, moving, "SyNOnly", outprefix=f"{scratch}/")
    return ants.apply_transforms(fixed, drawn, found["fwdtransforms"], "genericLabel").numpy()


def by_programs(arrays, spacing, scratch):
    for name, array in zip(("fixed", "moving", "drawn"), arrays, strict=True):
        nrrd.write(f"{scratch}/{name}.nrrd", array, {"spacings": spacing, "encoding": "raw"})
    for name, *options in map(str.split, COMMANDS):
        program = Path(find_ants()).resolve().with_name(name)
        subprocess.run([program, "-d", str(len(spacing)), *options], cwd=scratch, check=True)
    return nrrd.read(f"{scratch}/carried.nrrd")[0]


def fill(images, labels, spacing, cyclic):
    carry = by_library if find_ants() == LIBRARY else by_programs
    keys = np.flatnonzero(labels.reshape(len(labels), -1).any(axis=1))
    for index in sorted(
        set(range(len(labels)) if cyclic else range(keys[0], keys[-1])) - set(keys)
    ):
        distance = np.abs(keys - index)
        key = keys[(np.minimum(distance, len(labels) - distance) if cyclic else distance).argmin()]
        arrays = [each.astype(np.float32) for each in (images[index], images[key], labels[key])]
        with tempfile.TemporaryDirectory() as scratch:
            labels[index] = carry(arrays, spacing, scratch)


def one_subject(across, image, drawn, output):
    source = nib.load(drawn)
    images, labels = np.asarray(nib.load(image).dataobj).T, np.array(source.dataobj).T
    spacing = tuple(map(float, source.header.get_zooms()[2::-1]))
    box = bounding_box(labels.any(axis=0), MARGIN_MM / np.array(spacing))
    if across == "phases" and spacing[0] >= THICK_SLICE_RATIO * spacing[1]:
        for z in np.flatnonzero(labels.any(axis=(0, 2, 3))):
            fill(images[:, z, *box[1:]], labels[:, z, *box[1:]], spacing[1:], cyclic=True)
    elif across == "phases":
        fill(images[:, *box], labels[:, *box], spacing, cyclic=True)
    for frame in np.flatnonzero(labels.any(axis=(1, 2, 3))) if across == "slices" else ():
        fill(images[frame][box], labels[frame][box], spacing[1:], cyclic=False)
    nib.save(nib.Nifti1Image(labels.T, source.affine, source.header), output)


def main(across, *paths):
    images, drawn, output = map(Path, paths)
    if not drawn.is_dir():
        return one_subject(across, images, drawn, output)
    output.mkdir(exist_ok=True)
    for file in drawn.glob("*.nii.gz"):
        one_subject(across, images / file.name, file, output / file.name)


if __name__ == "__main__":
    main(*sys.argv[1:])
