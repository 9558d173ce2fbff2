import numpy as np
import pytest
from scipy import ndimage

from nnunet_ext.imaging.components import keep_largest
from nnunet_ext.imaging.contours import tidy_contours
from nnunet_ext.imaging.labels import LV, MYO, RV, VENTRICLES, LabelSet
from nnunet_ext.imaging.separable import cubic_matrix


def heart(slices=1, wall=4):
    y, x = np.indices((48, 64))
    radius = np.hypot(y - 24, x - 40)
    right = np.hypot(y - 24, x - 24) < 16
    image = np.select([radius < 10, radius < 10 + wall, right], [LV, MYO, RV])
    return np.repeat(image[None], slices, axis=0).astype(np.uint8)


@pytest.mark.parametrize("seed", range(8))
def test_holes_and_specks_are_mended_to_the_clean_heart(seed):
    rng, clean = np.random.default_rng(seed), heart(3)
    spoiled = clean.copy()
    for value, wrong in ((0, (LV, MYO, RV)), (LV, (0, MYO)), (RV, (0,))):
        deep = np.argwhere(ndimage.binary_erosion(clean == value, np.ones((1, 7, 7))))
        spoiled[tuple(deep[rng.choice(len(deep), 4)].T)] = rng.choice(wrong, 4)
    np.testing.assert_array_equal(tidy_contours(spoiled, VENTRICLES), clean)


def test_a_wall_in_pieces_is_joined_and_one_opening_stays():
    once = heart()
    once[0, :16][once[0, :16] == MYO] = 0
    np.testing.assert_array_equal(tidy_contours(once.copy(), VENTRICLES), once)
    once[0, 33:][once[0, 33:] == MYO] = 0
    joined = tidy_contours(once.copy(), VENTRICLES)
    assert ndimage.label(joined[0] == MYO, np.ones((3, 3)))[1] == 1
    np.testing.assert_array_equal(joined == LV, once == LV)


def test_papillary_muscles_and_both_parts_of_a_basal_rv_stay():
    labels = heart()
    labels[0, 20:22, 38:40] = labels[0, 27:29, 42:44] = 4
    labels[0, 23:25][labels[0, 23:25] == RV] = 0
    label_set = LabelSet.of([*VENTRICLES.names, "papillary"])
    np.testing.assert_array_equal(tidy_contours(labels.copy(), label_set), labels)


@pytest.mark.parametrize("lost", [[3], [3, 4]])
def test_what_lines_up_across_a_spoiled_slice_is_kept(lost):
    expected = heart(9)
    expected[lost] = 0
    labels = expected.copy()
    labels[0, 0, 0], labels[8, 0, 63] = LV, RV
    np.testing.assert_array_equal(keep_largest(labels, thick_slices=True), expected)


@pytest.mark.parametrize("seed", range(5))
def test_cubic_interpolation_is_exact_for_a_parabola_and_blank_outside(seed):
    rng = np.random.default_rng(seed)
    positions, parabola = rng.uniform(1, 18, 30), np.polynomial.Polynomial(rng.normal(size=3))
    found = cubic_matrix(positions, 20) @ parabola(np.arange(20))
    np.testing.assert_allclose(found, parabola(positions), atol=1e-3)
    assert not cubic_matrix(np.array([-0.6, 19.6]), 20).any()


def test_of_two_equal_specks_only_one_stays():
    labels = np.zeros((2, 20, 20), np.uint8)
    labels[0] = labels[1, :2, :2] = labels[1, 9:11, 9:11] = RV
    assert np.count_nonzero(tidy_contours(labels, VENTRICLES)[1]) == 4
