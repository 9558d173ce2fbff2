"""Which neighbouring images must be registered to fill the gaps between labelled ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from nnunet_ext.motion.registration import Fields


@dataclass(frozen=True)
class Run:
    """A row of images, slices or phases, whose registration has begun."""

    labels: np.ndarray  # (image, *space)
    known: np.ndarray  # (image, structure)
    spacing_mm: Sequence[float]
    cyclic: bool
    links: list[int]
    fields: Callable[[], Fields]


def gaps(known: np.ndarray, *, cyclic: bool) -> list[tuple[int, int]]:
    """Pairs of neighbouring known images with others between them. The last may pass the end.

    >>> gaps(np.array([1, 1, 0, 1, 0]), cyclic=True)
    [(1, 3), (3, 5)]
    """
    keys = np.flatnonzero(known).tolist()
    ends = [*keys, keys[0] + len(known)] if cyclic and keys else keys
    return [(a, b) for a, b in pairwise(ends) if b - a > 1]


def links_needed(known: np.ndarray, *, cyclic: bool) -> list[int]:
    """The ``i`` for which images ``i`` and ``i + 1`` must be registered."""
    spans = (gap for flags in known.T for gap in gaps(flags, cyclic=cyclic))
    return sorted({index % len(known) for a, b in spans for index in range(a, b)})
