"""The label values that every command reads and writes."""

from collections.abc import Mapping

import numpy as np

from nnunet_ext.errors import InputError

BACKGROUND, LV, MYO, RV, IGNORE = range(5)
STRUCTURES = {"lv": LV, "myo": MYO, "rv": RV}
TITLES = {"lv": "LV blood pool", "myo": "LV myocardium", "rv": "RV blood pool"}
COLOURS = {"lv": "#ff5a4d", "myo": "#35d07f", "rv": "#4db2ff"}

LabelMap = Mapping[int, int]
"""From the values in a user's file to ours."""

OUR_ORDER: LabelMap = {LV: LV, MYO: MYO, RV: RV, IGNORE: IGNORE}

_NAMES = {"background": BACKGROUND, "ignore": IGNORE, **STRUCTURES}
_ALIASES = {"bg": "background", "myocardium": "myo", "lvm": "myo", "lvb": "lv", "rvb": "rv"}


def is_heart(labels: np.ndarray) -> np.ndarray:
    return (labels > BACKGROUND) & (labels < IGNORE)


def label_for(name: str) -> int | None:
    """Our value for a structure's name, or None for a name that we do not know."""
    name = name.strip().lower()
    return _NAMES.get(_ALIASES.get(name, name))


def parse_label_map(text: str) -> LabelMap:
    """Read a declaration such as ``lv=3,myo=2,rv=1``.

    >>> parse_label_map("RV=1; myo=2; lv=3; lv=5")
    {1: 3, 2: 2, 3: 1, 5: 1}
    """
    mapping: dict[int, int] = {}
    spaced = text.replace(";", " ").replace(",", " ").replace(":", "=")
    for entry in "=".join(side.strip() for side in spaced.split("=")).split() or [""]:
        name, _, value = entry.partition("=")
        label = label_for(name)
        if label is None or not value.isdecimal() or int(value) in mapping:
            raise InputError(
                f"cannot read the label map {text!r}. Give each value once, as in "
                f"lv=1,myo=2,rv=3; the names are {', '.join(_NAMES)}."
            )
        mapping[int(value)] = label
    return mapping


def relabel(values: np.ndarray, mapping: LabelMap) -> np.ndarray:
    """Translate a user's label values to ours, refusing any that the map does not declare."""
    labels = np.zeros(values.shape, dtype=np.uint8)
    drawn = values != 0
    found, index = np.unique(values[drawn], return_inverse=True)
    whole = np.rint(found)
    if not np.allclose(found, whole, atol=0.01, rtol=0):
        raise InputError(
            "the labels hold fractional values, as after linear resampling. "
            "Resample labels with nearest-neighbour interpolation."
        )
    unknown = sorted({int(value) for value in whole} - {0, *mapping})
    if unknown:
        raise InputError(
            f"the labels hold undeclared values ({', '.join(map(str, unknown[:6]))}); expected "
            f"{', '.join(map(str, sorted({0, *mapping})))}. Declare what each value means with "
            "a label map such as lv=1,myo=2,rv=3."
        )
    labels[drawn] = np.array([mapping.get(int(value), 0) for value in whole], np.uint8)[index]
    return labels
