import numpy as np
import pytest
from scipy import ndimage

from nnunet_ext.imaging.labels import LV, MYO, RV, VENTRICLES
from nnunet_ext.imaging.valve_plane import trim_base


def section(angle, thicker):
    """An LV whose wall is thicker towards ``thicker``, and an RV towards ``angle``."""
    y, x = np.indices((100, 100)) - 49.5

    def disc(towards, away, radius):
        return np.hypot(y - away * np.sin(towards), x - away * np.cos(towards)) < radius

    parts = [disc(0, 0, 16), disc(thicker, 3, 22), disc(angle, 22, 22)]
    return np.select(parts, [LV, MYO, RV]).astype(np.uint8)


@pytest.mark.parametrize("seed", range(8))
def test_each_pool_keeps_its_share_in_one_piece_and_the_lv_its_thicker_wall(seed):
    rng = np.random.default_rng(seed)
    angle, left, right = rng.uniform(0, 7), *rng.uniform(0.1, 0.9, 2)
    thicker = angle + np.pi + rng.uniform(-1, 1)
    whole = np.stack([section(angle, thicker)] * 2)
    frame = whole.copy()
    trim_base([frame], np.array([[[1, 1, 1], [left, left, right]]]), VENTRICLES)
    assert np.array_equal(frame[0], whole[0])
    for value, share in ((LV, left), (RV, right)):
        assert (frame[1] == value).sum() / (whole[1] == value).sum() == pytest.approx(
            share, abs=0.03
        )
    assert [ndimage.label(frame[1] == v, np.ones((3, 3)))[1] for v in (LV, MYO, RV)] == [1, 1, 1]
    moved = np.argwhere(frame[1] == LV).mean(axis=0) - 49.5
    assert moved @ [np.sin(thicker), np.cos(thicker)] > 0.9 * np.linalg.norm(moved)
