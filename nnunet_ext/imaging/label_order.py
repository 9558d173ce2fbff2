"""Catching labels whose values mean something else, as with ACDC's order of RV, myocardium, LV."""

from itertools import combinations, permutations

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.labels import IGNORE, LV, MYO, RV, TITLES, is_heart
from nnunet_ext.imaging.series import Segmentation

ENCLOSED, EXPOSED, APART = (
    0.85,
    0.6,
    0.1,
)  # share of a structure's outline that touches the wall round it
MATCHING = 0.75  # share of the reference's voxels


def check_label_order(segmentation: Segmentation) -> None:
    """Refuse labels in which the structure that is enclosed by another is not the LV's pool."""
    sizes = segmentation.counts[..., LV:IGNORE].sum(axis=(1, 2))
    volume = segmentation.grid.standard_order().apply(segmentation.labels[sizes.argmax()])
    contacts = np.zeros((IGNORE + 1, IGNORE + 1))
    for a, b in ((volume[:, 1:], volume[:, :-1]), (volume[..., 1:], volume[..., :-1])):
        edge = a != b
        np.add.at(contacts, (a[edge], b[edge]), 1)
    contacts = (contacts + contacts.T)[:IGNORE, :IGNORE]
    share = contacts / contacts.sum(axis=1, keepdims=True).clip(min=1)
    if share[LV, MYO] > EXPOSED:
        return
    together = segmentation.counts[sizes.argmax(), :, LV : MYO + 1].all(axis=1).sum()
    if together > 1 and share[LV, MYO] < APART and not share[RV].any():
        raise InputError(
            "the label order looks wrong: the LV myocardium does not touch the LV blood pool. "
            "If value 2 is the RV, declare the label map lv=1,rv=2."
        )
    titles = dict(enumerate(TITLES.values(), start=LV))
    for pair in combinations((LV, MYO, RV), 2):
        for pool, wall in (pair, pair[::-1]):
            if share[pool, wall] > ENCLOSED:
                raise InputError(
                    f"the label order looks wrong: the {titles[pool]} lies inside the "
                    f"{titles[wall]}. Declare the order with a label map; ACDC's is "
                    "lv=3,myo=2,rv=1."
                )


def check_same_order(predicted: Segmentation, reference: Segmentation) -> None:
    """Refuse a prediction that is good under another label order. A merely poor one is scored."""
    frame = reference.counts[..., LV:IGNORE].sum(axis=(1, 2)).argmax()
    inside = is_heart(reference.labels[frame])
    pairs = np.zeros((IGNORE + 1, IGNORE + 1))
    np.add.at(pairs, (reference.labels[frame][inside], predicted.labels[frame][inside]), 1)
    shares = {
        order: pairs[(LV, MYO, RV), order].sum() / max(pairs.sum(), 1)
        for order in permutations((LV, MYO, RV))
    }
    best = max(shares, key=shares.__getitem__)
    if shares[best] > MATCHING and shares[best] - shares[LV, MYO, RV] > 1 - MATCHING:
        raise InputError(
            "its label order is not the reference's. Declare it with --prediction-labels "
            "lv={},myo={},rv={}.".format(*best)
        )
