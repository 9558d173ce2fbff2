"""Catching labels whose values mean something else, as with ACDC's order of RV, myocardium, LV."""

from itertools import combinations

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.labels import IGNORE, LV, MYO, RV, TITLES
from nnunet_ext.imaging.series import Segmentation

ENCLOSED, EXPOSED = 0.85, 0.6  # share of a structure's outline that touches the wall round it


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
    titles = dict(enumerate(TITLES.values(), start=LV))
    for pair in combinations((LV, MYO, RV), 2):
        for pool, wall in (pair, pair[::-1]):
            if share[pool, wall] > ENCLOSED:
                raise InputError(
                    f"the label order looks wrong: the {titles[pool]} lies inside the "
                    f"{titles[wall]}. Declare the order with a label map; ACDC's is "
                    "lv=3,myo=2,rv=1."
                )
