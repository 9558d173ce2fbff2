"""The model card's figures, on the real scans that training never saw."""

import json
from dataclasses import replace

import numpy as np
import pytest
from medpy.metric.binary import dc

from nnunet_ext.conversion.convert import convert
from nnunet_ext.conversion.splits import TestSet as KeptOut
from nnunet_ext.imaging.geometry import Grid, bounding_box
from nnunet_ext.imaging.io.label_files import read_segmentation
from nnunet_ext.imaging.io.scans import read_series
from nnunet_ext.imaging.labels import LV, MYO, RV
from nnunet_ext.inference.bundled import BUNDLED_MODEL
from nnunet_ext.inference.model import load_model
from nnunet_ext.inference.segment import segment
from nnunet_ext.measures.measurement import measure

KEPT_OUT = [f"patient{number:03d}" for number in range(5, 101, 5)]


@pytest.fixture(scope="module")
def subjects(data, tmp_path_factory):
    root = tmp_path_factory.mktemp("acdc")
    for name in ("patient001", *KEPT_OUT):
        (root / "source" / name).mkdir(parents=True)
        for file in (data / "acdc/training" / name).iterdir():
            (root / "source" / name / file.name).write_bytes(file.read_bytes())
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("nnUNet_raw", str(root))
        folder = convert("acdc", root / "source", 1, test=KeptOut(names=tuple(KEPT_OUT))).folder
    return [
        (
            read_series(folder / f"imagesTs/{name}_0000.nii.gz").standard(),
            read_segmentation(folder / f"labelsTs/{name}.nii.gz").standard(),
        )
        for name in KEPT_OUT
    ]


@pytest.fixture(scope="module")
def model():
    return load_model(tta=False)


def ef(labels):
    ed, es = (labels == LV).sum(axis=(1, 2, 3))
    return 100 * (1 - es / ed)


def test_no_subject_kept_out_was_trained_on():
    trained = " ".join(json.loads((BUNDLED_MODEL / "split.json").read_text())["train"])
    assert "patient001" in trained
    assert not [name for name in (*KEPT_OUT, "SCD0000201", "SCD0000401") if name in trained]


def test_the_headline_dice_and_ef_error(subjects, model):
    scores, errors = [], []
    for series, truth in subjects:
        found = segment(model, series)[0].labels
        pairs = zip(found, truth.labels, strict=True)
        scores += [dc(a == value, b == value) for a, b in pairs for value in (LV, MYO, RV)]
        errors.append(abs(ef(found) - ef(truth.labels)))
    assert np.mean(scores) == pytest.approx(0.924, abs=0.001)
    assert np.mean(errors) == pytest.approx(2.5, abs=0.1)


def test_a_slice_of_noise_cuts_nothing_off_and_is_named(subjects, model):
    for series, truth in subjects[:3]:
        middle = int(np.median(np.flatnonzero(truth.shown[0, :, 0])))
        pixels = series.pixels.copy()
        pixels[:, middle] = np.random.default_rng(0).integers(0, 255, pixels[:, middle].shape)
        spoiled = replace(series, pixels=pixels)
        found, doubt = segment(model, spoiled)
        ours, theirs = (np.delete(each.counts[0, :, LV], middle).sum() for each in (found, truth))
        assert ours == pytest.approx(theirs, rel=0.07)
        assert any(middle in each.slices for each in measure(spoiled, found, doubt=doubt).findings)


def test_zero_padding_round_a_cropped_scan_leaves_the_mass(subjects, model):
    for series, truth in subjects[:3]:
        cropped = series.pixels[:, *bounding_box(truth.labels[0], (99, 15, 15))]
        walls = [
            segment(
                model, replace(series, pixels=each, grid=Grid(each.shape[1:], series.grid.affine))
            )[0]
            .counts[0, :, MYO]
            .sum()
            for each in (cropped, np.pad(cropped, ((0, 0), (0, 0), (90, 120), (130, 70))))
        ]
        assert walls[1] == pytest.approx(walls[0], rel=0.01)
