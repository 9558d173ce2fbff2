"""Folds and test sets, always by subject."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnunet_ext.errors import InputError

FOLDS = 5
SEED = 2018

Split = dict[str, list[str]]
"""One fold of ``splits_final.json``: the cases of each side."""


@dataclass(frozen=True)
class TestSet:
    """Which subjects are never trained on: named ones, every n-th, or a random share."""

    __test__ = False  # not for pytest

    names: Collection[str] = ()
    every: int | None = None
    fraction: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.names, str):
            object.__setattr__(self, "names", [self.names])
        if self.every is not None and self.every < 2:
            raise InputError(f"a test subject every {self.every} leaves none to train on.")
        if self.fraction and not 0 < self.fraction < 1:
            raise InputError(f"the test fraction is {self.fraction}; expected one such as 0.34.")

    @classmethod
    def of(cls, given: "TestSetLike") -> "TestSet":
        """From a share, such as ``0.2``, or from the subjects' names."""
        if isinstance(given, TestSet):
            return given
        if given is None or isinstance(given, int | float):
            return cls(fraction=given)
        return cls(given if isinstance(given, str) else list(given))

    def choose(self, subjects: Sequence[str]) -> set[str]:
        chosen = set(self.names) & set(subjects)
        if self.every:
            chosen |= set(subjects[self.every - 1 :: self.every])
        if self.fraction:
            shuffled = np.random.default_rng(SEED).permutation(len(subjects)).tolist()
            chosen |= {subjects[i] for i in shuffled[: round(self.fraction * len(subjects))]}
        return chosen


TestSetLike = TestSet | float | Collection[str] | None


def assign_folds(cohorts: Mapping[str, str | None], existing: Mapping[str, int]) -> dict[str, int]:
    """Deal new subjects to folds, cohort by cohort. Subjects that have a fold keep it."""
    folds = dict(existing)
    new = sorted(set(cohorts) - set(folds))
    shuffled = [new[index] for index in np.random.default_rng(SEED).permutation(len(new))]
    sizes = Counter(folds.values())
    shares = Counter((cohorts[subject], fold) for subject, fold in folds.items())
    for subject in sorted(shuffled, key=lambda subject: cohorts[subject] or ""):
        cohort = cohorts[subject]
        # Fold sizes come first, so that no fold stays empty while another has two.
        fold = min(range(FOLDS), key=lambda fold: (sizes[fold], shares[cohort, fold]))
        folds[subject] = fold
        sizes[fold] += 1
        shares[cohort, fold] += 1
    return folds
