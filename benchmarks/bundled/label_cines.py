"""Label every frame of the training cines with a model, for 'nnunet-ext convert cine --append'.

python benchmarks/bundled/label_cines.py RAW_DATASET_FOLDER MODEL_FOLDER OUT

They show adults' atria, which their experts passed over and ACDC's stacks mostly stop short of.
"""

import sys
from pathlib import Path

import numpy as np
from make_extras import save
from scipy import ndimage

from nnunet_ext.conversion.dataset import read_cases
from nnunet_ext.imaging.io.label_files import read_segmentation
from nnunet_ext.imaging.io.scans import read_series
from nnunet_ext.imaging.labels import LV, MYO, RV, VENTRICLES
from nnunet_ext.inference.model import load_model
from nnunet_ext.inference.segment import segment

CINES = {"SCD0000101": (10, 8), "SCD0000301": (10, 4)}
"""The first slice that lies past both ventricles (model-labelled), and how many cases to make."""

SURE = 0.85
REACH_PIXELS = 5


def sure_labels(model, series, experts, atrial):
    found, doubt = segment(model, series)
    labels = found.labels.copy()
    for values in ((LV, MYO), (RV,)):
        odds, own = doubt.presence[..., values[0] - 1], np.isin(found.labels, values)
        # Where the ventricle lies in that slice or the next ones, at any time.
        near = ndimage.maximum_filter(own.any(axis=0), (3, REACH_PIXELS, REACH_PIXELS))
        unsure = (np.maximum(odds, 1 - odds) < SURE) | (doubt.counted[..., values[0] - 1] % 1 > 0)
        labels[unsure[..., None, None] & near & (own | (labels == 0))] = VENTRICLES.ignore
    labels[:, atrial:] = 0
    for value in (MYO, LV):
        drawn = experts.drawn[..., value - 1, None, None]
        labels[drawn & ((labels == value) != (experts.labels == value))] = VENTRICLES.ignore
    return labels


def main(dataset, folder, out):
    out.mkdir(parents=True)
    model = load_model(folder, tta=True)
    for case in read_cases(dataset):
        if case.subject not in CINES:
            continue
        atrial, cases = CINES[case.subject]
        series = read_series(case.image(dataset)).standard()
        experts = read_segmentation(case.labels(dataset)).standard()
        labels = sure_labels(model, series, experts, atrial)
        images = series.pixels / np.percentile(series.pixels, 99)
        for number in range(cases):  # all cases are drawn equally often
            frames = np.roll(range(len(images)), -number)[::2]
            name = f"labelled_{case.subject}_{number}"
            save(out, name, images[frames], labels[frames], series.grid.spacing_mm)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
