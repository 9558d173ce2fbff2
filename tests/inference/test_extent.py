import numpy as np
import pytest

from nnunet_ext.inference.extent import presence, shares


def odds_of(frames, stills, fullness=1):
    logits = np.array(frames, float)[..., None]
    return presence(logits, np.ones_like(logits) * np.c_[fullness][..., None], stills=stills)[
        ..., 0
    ]


def taken(*frames, stills=True, fullness=1):
    return (odds_of(frames, stills, fullness) >= 0.5).astype(int).tolist()


def counted(*frames, stills=True, areas=(10, 9, 9)):
    odds = odds_of(frames, stills)
    return shares(odds, np.broadcast_to(areas, odds.shape), stills=stills)


def test_a_spoiled_slice_does_not_cut_off_the_ventricle_beyond_it():
    assert taken([-20, 20, 20, -40, 20, 20, -20]) == [[0, 1, 1, 1, 1, 1, 0]]


def test_an_atrium_that_is_half_believed_past_the_valve_plane_is_left_out():
    assert taken([20, 20, 20, -20, 2, -20]) == [[1, 1, 1, 0, 0, 0]]


def test_a_scrap_beyond_the_apex_does_not_outvote_the_slice_before_it():
    logits = np.array([[8, -3, 20, 20]], float)[..., None]
    for pools, expected in (([2, 0, 50, 90], [0, 0, 1, 1]), ([40, 0, 50, 90], [1, 1, 1, 1])):
        odds = presence(logits, np.reshape(pools, logits.shape), stills=True)
        assert (odds.ravel() >= 0.5).tolist() == expected


def test_no_slice_counts_where_none_is_believed():
    assert taken([-1, -5, -1]) == [[0, 0, 0]]


def test_a_basal_slice_does_not_flicker_in_a_cine():
    base = [8] * 6 + [-8] * 8 + [8] * 6
    base[2], base[10] = -3, 3
    found = taken(*([20, 20, each] for each in base), stills=False)
    assert [frame[2] for frame in found] == [1] * 6 + [0] * 8 + [1] * 6


def test_a_ventricle_gains_no_slice_as_it_empties():
    assert taken([20, 20, -4], [20, 20, 2], fullness=[2, 1]) == [[1, 1, 0]] * 2
    assert taken([20, 20, 2], [20, 20, -4], fullness=[2, 1]) == [[1, 1, 1], [1, 1, 0]]


def test_the_valve_plane_crosses_a_slice_by_degrees():
    base = counted(*([20, 20, each] for each in [8] * 6 + [-8] * 8 + [8] * 6), stills=False)[:, 2]
    assert np.abs(np.diff(base)).max() < 0.55
    assert (base[0], base[10]) == (1, 0) and base.sum() == pytest.approx(12, abs=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_a_slight_change_in_the_answers_moves_little_and_divides_one_slice_at_most(seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        logits = np.r_[20, np.sort(rng.normal(0, 3, 3))[::-1]]
        one, other = (counted(logits + d, areas=(10, 9, 9, 9))[0] for d in (0, 0.1))
        assert 0 <= other.sum() - one.sum() < 0.12
        assert np.all(np.diff(one) <= 0) and np.count_nonzero(one % 1) <= 1


def test_the_tip_and_a_spoiled_slice_stay_whole():
    assert counted([0.5, 20, -30, 20, 20], areas=(2, 9, 9, 10, 9)).tolist() == [[1] * 5]


def test_a_basal_slice_that_is_the_widest_or_shrinks_still_counts_in_part():
    odds = odds_of([[20, 20, 20], [20, 20, -0.5]], stills=True)
    for areas in ([[5, 9, 30], [3, 5, 4]], [[5, 9, 9], [3, 9, 2]]):
        assert 0.2 < shares(odds, np.array(areas), stills=True)[1, 2] < 0.5
