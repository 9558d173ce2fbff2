"""The bundled model over a cine, whatever the grey values and the number of threads."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from nnunet_ext import analyze
from nnunet_ext.imaging.labels import LV, MYO
from nnunet_ext.inference.model import load_model
from nnunet_ext.inference.segment import segment
from nnunet_ext.inference.shades import Shades


@pytest.fixture(scope="module")
def model():
    return load_model(device="cpu")


@pytest.mark.parametrize(("blood", "muscle", "fat"), [(300, 90, 1500), (800, 480, 850)])
def test_a_dim_or_pale_heart_gets_the_usual_shades(model, blood, muscle, fat):
    labels = np.repeat([0, LV, MYO, 0], 400).reshape(1, 40, 40)
    pixels = np.repeat([0, blood, muscle, fat], 400).reshape(labels.shape)
    first = Shades((0, fat))
    fitted = first.fitted(model, first.apply(pixels, model.device), labels)
    greys = fitted.apply(np.array([blood, muscle]), model.device).numpy()
    usual, ratio = model.configuration["cine"]["usual_shades"]
    assert greys == pytest.approx([usual, usual * min(ratio, muscle / blood)], rel=1e-4)


def test_bright_fat_far_from_the_heart_leaves_the_volumes(model, cine):
    series, truth = cine
    series = replace(series, pixels=series.pixels[:1])
    away = ndimage.distance_transform_edt(~truth.labels[0].any(axis=0))
    lit = replace(series, pixels=series.pixels * (1 + 5 * (away > 12)))
    plain, bright = (segment(model, each)[0].counts.sum(axis=1) for each in (series, lit))
    assert bright == pytest.approx(plain, rel=0.05)


def test_frames_side_by_side_give_the_same_labels_and_leave_the_threads(model, cine):
    series, before, found = replace(cine[0], pixels=cine[0].pixels[:7]), torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(segment(model, series)[0].labels)
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert found[0].any(axis=(1, 2, 3)).all() and np.mean(found[0] != found[1]) < 1e-5


def test_an_offset_in_the_grey_values_changes_no_finding(cine):
    series, truth = cine
    plain, raised = (
        analyze(replace(series, pixels=series.pixels + offset), segmentation=truth)
        for offset in (0.0, 5.0 * series.pixels.max())
    )
    assert raised["quality_findings"] == plain["quality_findings"]


def test_a_few_frames_that_end_before_es_need_review_until_ed_and_es_are_named(cine):
    early = replace(cine[0], pixels=cine[0].pixels[:3])
    for phases, expected in (({}, True), ({"ed": 0, "es": 2}, False)):
        assert ("cycle" in [each.check for each in analyze(early, **phases).findings]) == expected


def test_a_slice_that_does_not_beat_is_named(cine):
    pixels = cine[0].pixels[[0, 4]]
    pixels[1, 8] = pixels[0, 8]
    findings = analyze(replace(cine[0], pixels=pixels)).findings
    assert [each.slices for each in findings if "every frame" in each.reason] == [(8,)]
