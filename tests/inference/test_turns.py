"""Views at fixed angles to the heart."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from nnunet_ext.imaging.geometry import Grid
from nnunet_ext.imaging.io.scans import read_series
from nnunet_ext.inference.model import load_model
from nnunet_ext.inference.segment import segment
from nnunet_ext.inference.turns import VIEWS, heart_angle, turned
from nnunet_ext.measures.volumes import measure_function


def blobs(shape, angle, distances):
    """One channel per distance from the middle, along a direction from x towards y."""
    y, x = (each - (size - 1) / 2 for each, size in zip(np.indices(shape), shape, strict=True))
    places = [(far * math.sin(angle), far * math.cos(angle)) for far in distances]
    return torch.tensor(
        np.array([np.exp(-((y - b) ** 2 + (x - a) ** 2) / 32) for b, a in places]),
        dtype=torch.float,
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_views_are_the_same_however_the_heart_lies(seed):
    rng, seen = np.random.default_rng(seed), []
    for shape in ((48, 64), (64, 48)):
        angle = rng.uniform(-math.pi, math.pi)
        window = blobs(shape, angle, np.linspace(-12, 12, 7))[None]
        assert heart_angle(window[0]) == pytest.approx(angle, abs=0.01)
        seen.append(torch.cat([turned(window, angle, view) for view in range(VIEWS)]))
    assert (seen[0][0] - blobs((64, 64), 0, np.linspace(-12, 12, 7))).abs().max() < 0.02
    assert (seen[0] - seen[1]).abs().max() < 0.02
    assert min((seen[0][0] - other).abs().max() for other in seen[0][1:]) > 0.5


def test_turning_a_real_cine_leaves_its_lv_ef(data):
    cine, model = read_series(data / "siemens/patient1.zip").standard(), load_model()
    pixels = cine.pixels.astype(np.float32)
    found = []
    for each in (pixels, np.rot90(pixels, 1, (2, 3)), ndimage.rotate(pixels, 35, (2, 3), order=1)):
        turned = replace(cine, pixels=each, grid=Grid(each.shape[1:], cine.grid.affine))
        found.append(measure_function(segment(model, turned)[0]).values["lv_ef_percent"])
    assert np.ptp(found) < 4  # its basal slice, a close call, is worth over 10 points
