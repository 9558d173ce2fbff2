"""Time and memory of each command on a usual input, and on one ten times as large.

python benchmarks/growth.py DATA WORK
"""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from speed import STUDY, large_phantom, ours
from timing import report, timed

from nnunet_ext.files import remove
from nnunet_ext.imaging.io.label_files import read_segmentation, write_segmentation
from nnunet_ext.imaging.io.scans import read_series, write_series

EDIT = """
import sys, nnunet_ext
editor = nnunet_ext.Editor(sys.argv[1])
labels = editor.labels.segmentation.labels.copy()
labels[:, 9] = 0
editor.save(labels)
editor.publish()
"""


def subjects(data, folder, count):
    for subject in sorted(data.glob("acdc/training/*"))[:count]:
        shutil.copytree(subject, folder / "acdc" / subject.name, copy_function=shutil.copyfile)
        for file in subject.glob("*_gt.nii.gz"):
            labels = read_segmentation(file, {1: 3, 2: 2, 3: 1})
            moved = replace(labels, labels=np.roll(labels.labels, 1, -1))
            write_segmentation(folder / "found" / file.name.replace("_gt", ""), moved)
    found = sorted(folder.glob("found/*.nii.gz"))
    rows = [f"{next(folder.glob(f'acdc/*/{file.name}'))},{file}" for file in found[::2]]
    (folder / "scans.csv").write_text("\n".join(["image,labels", *rows]))
    yield "convert", ours("convert", "acdc", folder / "acdc", "-d", 830, "--overwrite")
    options = "--prediction", folder / "found", "--reference-labels", "lv=3,myo=2,rv=1"
    yield "evaluate", ours("evaluate", "--reference", folder / "acdc", *options, "-o", folder / "e")
    yield "cohort, with labels", ours("cohort", folder / "scans.csv", "-o", folder / "cohort")


def frames(cine, folder, times):
    image, result = folder / "cine.nii.gz", folder / "result"
    write_series(image, replace(cine, pixels=cine.pixels.repeat(times, axis=0)))
    yield "analyze", ours("analyze", image, "-o", result)
    options = "--segmentation", result / "segmentation.nii.gz", "-o", folder / "again"
    extras = "--strain", "--meshes", "--movie", "--slicer"
    yield f"analyze, with labels and {' '.join(extras)}", ours("analyze", image, *options, *extras)
    yield "Editor: save and publish", timed("python", "-c", EDIT, result)


def phases(file, truth, folder, times):
    volume, image, heart = read_series(file), folder / "volume.nii.gz", folder / "heart.nii.gz"
    write_series(image, replace(volume, pixels=volume.pixels.repeat(times, axis=0)))
    write_segmentation(heart, replace(truth, labels=truth.labels[:1]))
    yield "reorient", ours("reorient", image, "--segmentation", heart, "-o", folder / "t.nii.gz")
    yield "split", ours("split", image, "-o", folder / "split")


def main(data, work):
    os.environ["nnUNet_raw"] = str(work / "nnUNet_raw")
    cine, phantom = read_series(data / STUDY), large_phantom(work, 96, 1.6, aligned=True)
    for times in (1, 10):
        remove(folder := work / f"growth{times}")
        for size, runs in (
            (f"{10 * times} subjects", subjects(data, folder, 10 * times)),
            (f"{20 * times} frames", frames(cine, folder, times)),
            (f"{20 * times} x 96^3", phases(*phantom, folder, times)),
        ):
            for job, run in runs:
                report(f"{job}, {size}", run)


if __name__ == "__main__":
    main(*(Path(each).absolute() for each in sys.argv[1:]))
