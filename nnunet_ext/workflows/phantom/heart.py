"""The phantom's shape and motion.

Points are ``(..., 3)`` in millimetres as ``(u, v, w)``: ``u`` towards the RV, ``w`` along the long
axis from the apex to the base, which lies at 0 at end-diastole. Both walls of the LV are half
ellipsoids. With ``a`` the ejected share and ``s`` the long-axis stretch, a point of the wall at
radius ``R`` moves to ``r^2 = (R^2 - a Re^2) / s``, where ``Re`` is the endocardial radius at its
level. That keeps every volume outside the cavity, and makes the ejection fraction exactly ``a``.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from nnunet_ext.imaging.labels import LV, MYO, RV

# Contraction over the cycle: ejection, early filling, diastasis and the atrial kick.
PHASES, CONTRACTIONS = (0, 0.4, 0.65, 0.8, 1), (0, 1, 0.25, 0.2, 0)
END_SYSTOLE = PHASES[1]
RV_TRAVEL_MM = 24.0
MOTION_REACH_MM = 65.0  # beyond the heart, over which the motion fades to nothing


def contraction(phase: float) -> float:
    """From 0 at end-diastole to 1 at end-systole, for a share of the cycle."""
    part, share = divmod(float(np.interp(phase % 1, PHASES, range(len(PHASES)))), 1)
    start, stop = CONTRACTIONS[int(part) : int(part) + 2]
    return start + (stop - start) * (1 - math.cos(math.pi * share)) / 2


def smoothstep(x: Tensor) -> Tensor:
    x = x.clamp(0, 1)
    return x * x * (3 - 2 * x)


def ellipsoid(points: Tensor, centre: tuple[float, ...], radii: tuple[float, ...]) -> Tensor:
    """About the distance in millimetres to an ellipsoid, negative inside."""
    scaled = (points - points.new_tensor(centre)) / points.new_tensor(radii)
    return (scaled.square().sum(dim=-1).sqrt() - 1) * min(radii)


@dataclass(frozen=True)
class Heart:
    radius_mm: float = 28.0
    length_mm: float = 80.0
    wall_mm: float = 9.0
    ejection_fraction: float = 0.58
    shortening: float = 0.14
    twist_radians: float = 0.12
    rv_size: float = 1.0
    rv_squeeze: float = 1.0

    @classmethod
    def random(cls, rng: np.random.Generator, *, healthy: bool = True) -> "Heart":
        ejection = rng.uniform(0.52, 0.66) if healthy else rng.uniform(0.25, 0.45)
        heart = cls(
            radius_mm=rng.uniform(25, 30) + 3 * (not healthy),
            length_mm=rng.uniform(72, 86),
            wall_mm=rng.uniform(7.5, 10.5),
            ejection_fraction=ejection,
            shortening=0.25 * ejection,
            rv_size=rng.uniform(0.95, 1.05),
        )
        # Squeeze the RV until it ejects what the LV does.
        trials = (0.0, 0.4, 0.9, 1.6, 2.6, 4.5)
        left = [replace(heart, rv_squeeze=each).rv_ml(END_SYSTOLE, step_mm=4) for each in trials]
        wanted = heart.rv_ml(0, step_mm=4) - ejection * heart.lv_ml(0)
        return replace(heart, rv_squeeze=float(np.interp(wanted, left[::-1], trials[::-1])))

    @property
    def outer_mm(self) -> tuple[float, float]:
        """The epicardium's radius and length."""
        return self.radius_mm + self.wall_mm, self.length_mm + 0.8 * self.wall_mm

    def lv_ml(self, phase: float) -> float:
        full = 2 / 3 * math.pi * self.radius_mm**2 * self.length_mm / 1000
        return full * (1 - self.ejection_fraction * contraction(phase))

    def myocardium_ml(self) -> float:
        radius, length = self.outer_mm
        return 2 / 3 * math.pi * radius**2 * length / 1000 - self.lv_ml(0)

    def rv_ml(self, phase: float, step_mm: float = 1.0) -> float:
        """By quadrature, since the crescent has no closed form."""
        base = -self.shortening * contraction(phase) * self.outer_mm[1]
        spans = (-25, 80), (-64, 64), (base - 92, base)
        axes = [torch.arange(low + step_mm / 2, high, step_mm) for low, high in spans]
        points = torch.stack(torch.meshgrid(axes, indexing="ij"), dim=-1)
        return int((self.labels(self.to_diastole(points, phase)) == RV).sum()) * step_mm**3 / 1000

    def surfaces(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Signed distances to the endocardium, the epicardium and the RV's hull at ED."""
        radius, length = self.outer_mm
        rv_radii = (1.2 * radius * self.rv_size, 1.25 * radius * self.rv_size, 0.88 * length)
        return (
            ellipsoid(points, (0, 0, 0), (self.radius_mm, self.radius_mm, self.length_mm)),
            ellipsoid(points, (0, 0, 0), (radius, radius, length)),
            ellipsoid(points, (0.62 * radius, 0, 0), rv_radii),
        )

    def labels(self, points: Tensor) -> Tensor:
        """The label at end-diastolic points."""
        inner, outer, rv = self.surfaces(points)
        labels = torch.where(inner < 0, LV, torch.where(outer < 0, MYO, RV * (rv < 0)))
        return (labels * (points[..., 2] < 0)).byte()

    def to_diastole(self, points: Tensor, phase: float) -> Tensor:
        """Where the tissue now at ``points`` was at end-diastole."""
        amount = contraction(phase)
        ejected, stretch = self.ejection_fraction * amount, 1 - self.shortening * amount
        radius, length = self.outer_mm
        u, v, w = points.unbind(-1)
        level = (w + length) / stretch - length
        cavity = self.radius_mm**2 * (1 - (level / self.length_mm) ** 2).clamp(min=0)
        squared = (u * u + v * v).clamp(min=1e-6)
        scale = (stretch + ejected * cavity / squared).clamp(max=stretch / (1 - ejected)).sqrt()
        turn = self.twist_radians * amount * (level / length + 0.4).clamp(-0.7, 0.5)
        cos, sin = scale * turn.cos(), scale * turn.sin()
        before = torch.stack([cos * u - sin * v, sin * u + cos * v, level], dim=-1)
        beyond = ellipsoid(before, (0, 0, 0), (radius, radius, length)).clamp(min=0)
        push = self.rv_squeeze * amount * beyond * smoothstep(before[..., 0] / radius + 0.4)
        before[..., 0] += RV_TRAVEL_MM * torch.tanh(push / RV_TRAVEL_MM)
        away = torch.maximum(squared.sqrt() - 1.5 * radius, (w + length / 2).abs() - length / 2)
        return torch.lerp(before, points, smoothstep(away / MOTION_REACH_MM)[..., None])

    def from_diastole(self, points: Tensor, phase: float) -> Tensor:
        """Where the tissue at end-diastolic ``points`` is now: the inverse of ``to_diastole``."""
        now = points.clone()
        for _ in range(120):
            now -= 0.3 * (self.to_diastole(now, phase) - points)
        return now
