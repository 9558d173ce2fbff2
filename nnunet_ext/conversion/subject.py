"""What a source hands to the dataset writer."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.labels import IGNORE
from nnunet_ext.imaging.series import MIN_STACK_SLICES, Segmentation, Series


@dataclass(frozen=True)
class Labelled:
    series: Series
    segmentation: Segmentation
    tally: Counter[str] = field(default_factory=Counter)  # special cases met, for the summary


@dataclass(frozen=True)
class Subject:
    """A subject that has been found. ``load`` raises InputError with the reason to skip it."""

    name: str
    load: Callable[[], Labelled]
    cohort: str | None = None
    healthy: bool | None = None
    test_only: bool = False  # the source's own test set


def with_unlabelled_ignored(segmentation: Segmentation) -> Segmentation:
    """Mark frames without labels, and slices skipped between labelled ones, as ``ignore``."""
    standard = segmentation.standard()
    shown = standard.counts[..., 1:IGNORE] > 0
    if not shown.any():
        raise InputError("no frame has labels.")
    if standard.declared is None:
        below, above = (np.cumsum(shown[:, ::step], axis=1)[:, ::step] > 0 for step in (1, -1))
        declared = standard.drawn & ~(below & above & ~shown)
        # A heart on so few slices was sampled, not contoured from base to apex.
        filled = np.any(shown, axis=-1, keepdims=True)
        whole = filled.sum(axis=1, keepdims=True) >= MIN_STACK_SLICES
        standard = replace(standard, declared=declared & (filled | whole))
    labelled = np.any(standard.drawn, axis=-1)[..., None, None]
    labels = np.where(labelled, standard.labels, np.uint8(IGNORE))
    return replace(standard, labels=labels, declared=standard.drawn).on(segmentation.grid)
