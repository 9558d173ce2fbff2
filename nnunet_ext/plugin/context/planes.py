"""Cutting training windows from the bank: slices as acquired, and planes as from a volume."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from nnunet_ext.networks.context import NEIGHBOURS
from nnunet_ext.plugin.context.bank import COLUMNS, FINENESS, SIDE, Bank
from nnunet_ext.plugin.context.chance import Chance

PLANES = (0, 0, 0, *NEIGHBOURS)
COARSE = 2  # the labels of the context are needed only roughly
AWAY_FROM_HEART = 0.12
RESLICED_SHARE = {"thick": 0.2, "thin": 0.7}


@dataclass(frozen=True)
class Batch:
    images: Tensor  # (row, 7, y, x)
    visible: Tensor  # the same shape: 0 outside the scan
    rough_labels: Tensor  # of all planes, at 1 / COARSE of the size
    allowed: Tensor  # (row, class, y, x): the classes that the labels leave possible
    slice_holds: Tensor  # (row, class): those that the stored slice through its middle holds
    slice_allows: Tensor  # and those that it may hold


def cut(bank: Bank, rows: int, size: int, variation: float) -> Batch:
    """Random windows. ``variation`` is 1 for training, and 0 for slices as they are."""
    chance = Chance(rows, bank.images.device)
    chosen = bank.targets[torch.multinomial(bank.weights, rows, replacement=True)]
    of = dict(zip(COLUMNS, chosen.T, strict=True))
    share = torch.where(of["step"] > 1, RESLICED_SHARE["thin"], RESLICED_SHARE["thick"])
    resliced = chance.happens(variation * share * of["whole"])
    frame = _frame(chance, resliced, variation)
    patch = _patch(chance, of, frame, size, variation)

    planes = _constant(PLANES, chance)
    apart = of["step"] * of["slice_px"] * (1 + chance.happens(0.06 * variation))
    apart = torch.where(resliced, bank.neighbour_px * chance.uniform(0.85, 1.15), apart)
    shifts = (frame[:, None, 0] * (apart[:, None] * planes)[..., None]).clone()
    held = chance.happens(0.5 * variation, 1, 1) * (planes != 0)[:, None]  # breath-holds differ
    shifts[..., 1:] += held * chance.normal(1, 7, 2) * (1 + 3 * chance.happens(0.1, 7, 1))
    middle = of["z"] + resliced * chance.uniform(-0.8, 0.8)
    y, x = (patch[:, None, axis] + shifts[..., axis, None, None] for axis in (1, 2))
    z = (patch[:, None, 0] + shifts[..., 0, None, None]) / _wide(of["slice_px"]) + _wide(middle)

    z, visible = _within_stack(chance, of, z, resliced, apart, variation)
    visible = visible * _within_view(chance, patch, variation)
    visible = visible * (~chance.happens(0.05 * variation, 1) | (planes == 0))[..., None, None]
    alone = chance.happens(0.2 * variation)
    keys = [torch.where(alone, of["first"], of[key]) for key in ("key_a", "key_b")]
    z = z + torch.stack([of["first"], *keys, *[of["first"]] * 4], dim=1)[..., None, None]

    scale = 2 / (FINENESS * SIDE)
    grid = torch.stack([x * scale, y * scale, (2 * z + 1) / len(bank.images) - 1], dim=-1)
    images = F.grid_sample(bank.images[None, None], grid.flatten(0, 1)[None], align_corners=False)
    images = images.view(z.shape)
    few = (..., slice(None, None, COARSE), slice(None, None, COARSE))
    _, rough = _labels(bank, z[few], y[few], x[few])
    row, labels = _labels(bank, z[:, 0], y[:, 0], x[:, 0])
    allowed = bank.allowed[row, labels].movedim(-1, 1)
    outside = visible[:, :1] < 0.5
    allowed = torch.cat([allowed[:, :1] | outside, allowed[:, 1:] & ~outside], dim=1)
    own = (of["first"] + torch.minimum(middle.round().clamp(min=0), of["slices"] - 1)).long()
    holds = bank.holds[own]
    allows = (bank.allowed[own] & holds[..., None]).any(dim=1)
    return Batch(images, visible * (images != 0), rough, allowed, holds[:, :-1], allows)


def _constant(values: tuple[int, ...], chance: Chance) -> Tensor:
    return torch.tensor(values).to(chance.device, non_blocking=True)


def _wide(per_row: Tensor) -> Tensor:
    return per_row[:, None, None, None]


def _frame(chance: Chance, resliced: Tensor, variation: float) -> Tensor:
    """The patch's normal, rows and columns as ``(row, 3, 3)`` unit vectors in z, y and x."""
    slight, steep = chance.normal(math.radians(8)), chance.uniform(0, math.radians(40))
    tilt = resliced * torch.where(chance.happens(0.3), steep, slight)
    towards, spin = (chance.uniform(-math.pi, math.pi) * variation for _ in range(2))

    def turned(a: Tensor, b: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
        cos, sin = angle.cos()[:, None], angle.sin()[:, None]
        return cos * a + sin * b, cos * b - sin * a

    z, y, x = torch.eye(3, device=chance.device)[:, None].expand(-1, chance.rows, -1)
    y, x = turned(y, x, towards)
    z, y = turned(z, y, tilt)
    frame = torch.stack([z, *turned(y, x, spin)], dim=1)
    return frame * chance.sign(3, 1) if variation else frame


def _patch(
    chance: Chance, of: dict[str, Tensor], frame: Tensor, size: int, variation: float
) -> Tensor:
    """Where the target's pixels lie, as ``(row, 3, y, x)`` from the middle of its slice."""
    line = torch.arange(size, device=chance.device) - (size - 1) / 2
    offsets = torch.stack(torch.meshgrid(line, line, indexing="ij"))
    bend = chance.happens(0.4, 1, 1, 1) * chance.uniform(0, 3, 1, 1, 1) * chance.smooth(2, 6, size)
    scale = chance.peaked(-0.35, 0.45, 1, 1, 1) + chance.normal(0.05, 2, 1, 1)
    reach = torch.where(chance.happens(AWAY_FROM_HEART, 1, 1, 1), SIDE * FINENESS / 2.6, size / 8)
    moved = bend + reach * chance.uniform(-1, 1, 2, 1, 1)
    offsets = (offsets + variation * moved) * (variation * scale).exp()
    points = (frame[:, 1:].mT @ offsets.flatten(2)).unflatten(2, (size, size))
    # A bulge or a pinch at the LV changes its cavity against its wall.
    from_lv = points[:, 1:] - torch.stack([of["y"], of["x"]], dim=1)[..., None, None]
    amount = variation * chance.happens(0.4, 1, 1, 1) * chance.peaked(-0.45, 0.7, 1, 1, 1)
    nearness = from_lv.square().sum(dim=1, keepdim=True) / chance.uniform(7, 20, 1, 1, 1) ** 2
    points[:, 1:] += from_lv * amount * (-nearness / 2).exp()
    return points


def _within_stack(
    chance: Chance,
    of: dict[str, Tensor],
    z: Tensor,
    resliced: Tensor,
    apart: Tensor,
    variation: float,
) -> tuple[Tensor, Tensor]:
    """``z`` held inside a stack that may have been planned shorter, and how much of it shows."""
    spare = chance.uniform(0, 2, 2).floor() * (apart / of["slice_px"]).round()[:, None]
    spare = torch.where(chance.happens(0.12 * variation, 2), spare, torch.inf)
    low = (of["z"] - spare[:, 0]).clamp(min=0)
    high = torch.minimum(of["z"] + spare[:, 1], of["slices"] - 1)
    held = z.clamp(_wide(low), _wide(high))
    # Resampling tools end a slab at its last slice, half a slice later, or fade it out.
    reach = torch.where(resliced & chance.happens(0.25), 0.01, 0.5)
    steepness = torch.where(resliced & chance.happens(0.3) & (reach > 0.1), 1.0, 100.0)
    return held, ((_wide(reach) - (z - held).abs()) * _wide(steepness) + 0.5).clamp_(0, 1)


def _within_view(chance: Chance, patch: Tensor, variation: float) -> Tensor:
    """A field of view that ends near the heart, with zeros beyond."""
    angle = chance.uniform(-math.pi, math.pi, 1, 1, 1)
    cos, sin, y, x = angle.cos(), angle.sin(), patch[:, 1:2], patch[:, 2:]
    limits = torch.where(chance.happens(0.07 * variation, 4), chance.uniform(28, 60, 4), torch.inf)
    along, across = cos * y + sin * x, cos * x - sin * y
    a, b, c, d = map(_wide, limits.T)
    return (along < a) & (along > -b) & (across < c) & (across > -d)


def _labels(bank: Bank, z: Tensor, y: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    down, across = ((each / FINENESS + SIDE / 2).long().clamp_(0, SIDE - 1) for each in (y, x))
    row = z.round().long()
    return row, bank.labels[row, down, across].long()
