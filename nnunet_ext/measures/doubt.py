"""What a model was unsure of, what clean-up changed, and the intervals that follow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from nnunet_ext.measures.volumes import ejection_fraction_percent

COVERAGE = 0.9
DRAWS = 2000


@dataclass(frozen=True)
class Spread:
    """How far a reader's volume lies from the model's, as standard deviations."""

    border: float  # as a multiple of the volume that the model doubts along the contour
    shared: float  # the correlation of that error between ED and ES
    least_odds: float  # that an end slice is wrong, however sure the model is


# Set on tuning subjects, with a network that had not seen them; see docs/model-card.md.
SPREADS = {
    "lv": Spread(1.0, 0.6, 0.02),
    "myo": Spread(0.65, 0.6, 0.02),
    "rv": Spread(0.8, 0.5, 0.05),
}


@dataclass(frozen=True, eq=False)
class Doubt:
    """Arrays are ``(frame, slice, value - 1)``, and None where the model cannot give them.

    Slices are those of the scan in its standard order. Where the scan was resliced, ``axes`` are
    the heart's z, y and x directions as rows, and the slices are steps along that z.

    Attributes:
        unsure_share: of the labelled voxels, those that were a close call.
        removed_ml, added_ml: what clean-up took from the network's labels, and gave to them.
        presence: the probability that the structure belongs in the slice at all.
        counted: the share of the slice that the labels give it.
        at_stake_ml: the volume that it would have there if all of the slice counted.
        border_ml: the volume that is expected on the wrong side of its contour.
    """

    unsure_share: float = 0.0
    removed_ml: np.ndarray | None = None
    added_ml: np.ndarray | None = None
    presence: np.ndarray | None = None
    at_stake_ml: np.ndarray | None = None
    border_ml: np.ndarray | None = None
    axes: np.ndarray | None = None
    counted: np.ndarray | None = None

    @classmethod
    def joined(cls, frames: Sequence["Doubt"]) -> "Doubt":
        """The doubts of consecutive frames as one. Frames that show nothing have no share."""
        shares = [each.unsure_share for each in frames if each.unsure_share]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(each, name) for each in frames])
            for name in (
                "removed_ml",
                "added_ml",
                "presence",
                "counted",
                "at_stake_ml",
                "border_ml",
            )
            if all(getattr(each, name) is not None for each in frames)
        }
        return cls(float(np.mean(shares or 0)), axes=frames[0].axes, **arrays)

    def to_json(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {
            name: np.round(np.asarray(value, float), 6 if name == "axes" else 4).tolist()
            for name, value in values.items()
            if value is not None
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Doubt":
        known = {each.name: stored[each.name] for each in fields(cls) if each.name in stored}
        arrays: dict[str, Any] = {k: np.array(v) for k, v in known.items() if isinstance(v, list)}
        return cls(**known | arrays)

    def settled(self, by_person: np.ndarray) -> "Doubt":
        """Without any doubt on the ``(frame, slice)`` images that a person has corrected."""
        if self.axes is not None:  # these slices are not the scan's
            return Doubt(self.unsure_share, axes=self.axes) if by_person.any() else self
        cleared: dict[str, Any] = {
            name: values * ~by_person[..., None]
            for name in ("removed_ml", "added_ml", "at_stake_ml")
            if (values := getattr(self, name)) is not None
        }
        if self.presence is not None:
            cleared["presence"] = np.where(
                by_person[..., None], self.presence.round(), self.presence
            )
        return replace(self, **cleared)

    def intervals(
        self, name: str, value: int, curve_ml: np.ndarray, ed: int, es: int
    ) -> dict[str, tuple[float, float]]:
        """90 % intervals of a structure's ``edv_ml``, ``esv_ml``, ``sv_ml`` and ``ef_percent``.

        Empty where the model gave no probabilities, or the structure has no calibration.
        """
        if self.presence is None or name not in SPREADS or not curve_ml[ed] > 0:
            return {}
        rng, spread = np.random.default_rng(0), SPREADS[name]
        shared = rng.standard_normal(DRAWS) * spread.shared**0.5
        edv, esv = (
            np.maximum(curve_ml[frame] + self._errors_ml(frame, value, spread, shared, rng), 1e-6)
            for frame in (ed, es)
        )

        def measures(edv: Any, esv: Any) -> dict[str, Any]:
            return {
                "edv_ml": edv,
                "esv_ml": esv,
                "sv_ml": edv - esv,
                "ef_percent": ejection_fraction_percent(edv, esv),
            }

        found, tails = (
            measures(curve_ml[ed], curve_ml[es]),
            [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2],
        )
        limits = {key: np.quantile(draws, tails) for key, draws in measures(edv, esv).items()}
        return {  # draws in which ES outgrows ED are no heartbeat, and their EF has no bound
            key: (float(min(max(low, 0), found[key])), float(max(high, found[key])))
            for key, (low, high) in limits.items()
        }

    def _errors_ml(
        self, frame: int, value: int, spread: Spread, shared: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draws of a reader's volume less the model's: contours moved, and slices in or out."""
        presence, stake, border = (
            np.asarray(each)[frame, :, value - 1]
            for each in (self.presence, self.at_stake_ml, self.border_ml)
        )
        taken = presence >= 0.5
        share = taken if self.counted is None else self.counted[frame, :, value - 1]
        beside = np.pad(taken, 1, mode="edge")
        at_an_end = (beside[:-2] != taken) | (beside[2:] != taken)
        odds = np.where(at_an_end, spread.least_odds, 0)
        odds = odds + (1 - 2 * odds) * presence
        # One draw moves the valve plane through all slices, as a reader's decision does.
        drawn = rng.random((DRAWS, 1)) < odds
        own = rng.standard_normal(DRAWS) * (1 - spread.shared) ** 0.5
        moved = (shared + own) * spread.border * (border @ share)
        return moved + (drawn.astype(float) - share) @ stake
