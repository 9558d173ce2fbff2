"""Other scanners, sequences and reconstructions, imitated on ``(row, 7, y, x)`` windows."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from nnunet_ext.motion.warping import resize, smooth
from nnunet_ext.plugin.context.chance import Chance
from nnunet_ext.plugin.context.planes import Batch

ONE = (1, 1, 1)  # one value for a whole window
STREAKS = 6


def _any(*values: float) -> float:
    return values[int(torch.randint(len(values), ()))]


def _ramp(images: Tensor, chance: Chance, *shape: int) -> Tensor:
    """The distance along a random direction, as ``(row, *shape, y, x)``."""
    line = torch.arange(images.shape[-1], device=images.device) - images.shape[-1] / 2
    angle = chance.uniform(0, 2 * math.pi, *shape, 1, 1)
    return angle.cos() * line[:, None] + angle.sin() * line


def _contrast(images: Tensor, chance: Chance) -> Tensor:
    """A random rising curve: muscle that is nearly as bright as blood, or nearly black."""
    rises = chance.normal(0.55, 4).exp()
    rises = rises / rises.sum(dim=1, keepdim=True)
    parts = (rises[:, i].view(-1, *ONE) * (4 * images - i).clamp(0, 1) for i in range(4))
    return sum(parts, start=next(parts))


def _shading(images: Tensor, chance: Chance) -> Tensor:
    return images * (chance.uniform(0, 0.35, *ONE) * chance.smooth(1, 3, images.shape[-1])).exp()


def _flow_voids(images: Tensor, chance: Chance) -> Tensor:
    """Bright blood that darkens in patches, differently in each frame and slice."""
    patches = (chance.smooth(7, 12, images.shape[-1]) - 0.3).clamp(0, 1.3)
    return images - chance.uniform(0.2, 0.7, *ONE) * patches * (images - 0.3).clamp(min=0)


def _band(images: Tensor, chance: Chance) -> Tensor:
    """The dark band of bSSFP off resonance."""
    distance = _ramp(images, chance, 1) + 8 * chance.smooth(1, 3, images.shape[-1])
    distance = (distance + chance.uniform(-50, 50, *ONE)) / chance.uniform(1.5, 6, *ONE)
    return images * (1 - chance.uniform(0.3, 0.9, *ONE) * (-distance.square() / 2).exp())


def _ghost(images: Tensor, chance: Chance) -> Tensor:
    ghost = images.roll(int(_any(4, 9, 17, 40)), dims=-1)
    return images + chance.uniform(-0.2, 0.3, *ONE) * (ghost - images)


def _streaks(images: Tensor, chance: Chance) -> Tensor:
    """Families of straight lines, as undersampled spokes leave."""
    ramps = _ramp(images, chance, STREAKS) + chance.uniform(0, 100, STREAKS, 1, 1)
    waves = sum((ramps * chance.uniform(0.2, 2.2, STREAKS, 1, 1)).sin() for _ in range(3))
    families = waves * chance.smooth(STREAKS, 3, images.shape[-1])
    mixed = (chance.normal(1, 7, STREAKS) @ families.flatten(2)).view(images.shape)
    return images + chance.uniform(0.004, 0.028, *ONE) * mixed


def _coarser(images: Tensor, chance: Chance) -> Tensor:
    size = images.shape[2:]
    coarse = [round(length * _any(0.45, 0.55, 0.65, 0.75, 0.9)) for length in size]
    return resize(resize(smooth(images, 0.5), coarse), size)


def _filtered(images: Tensor, chance: Chance) -> Tensor:
    """Blur, or the vendor's edge filter."""
    return images + chance.uniform(-1, 1.1, *ONE) * (images - smooth(images, _any(0.8, 1.1, 1.6)))


def _noise(images: Tensor, chance: Chance) -> Tensor:
    noise = smooth(torch.randn_like(images), sigma := _any(0, 0, 0.6, 1.0)) * (1 + 1.5 * sigma)
    return (images + 0.11 * chance.uniform(0, 1, *ONE).square() * noise).abs()


def _flattened(images: Tensor, chance: Chance) -> Tensor:
    """Compressed sensing shrinks faint detail and keeps strong edges."""
    soft = smooth(images, _any(1.2, 2.0))
    limit = chance.uniform(0.02, 0.1, *ONE)
    return images - (images - soft).clamp(-limit, limit)


def _slice_gains(images: Tensor, chance: Chance) -> Tensor:
    gains = chance.normal(0.12, 5, 1, 1).exp()
    return images * torch.cat([gains[:, :1], gains[:, :1], gains], dim=1)


def _spoiled(images: Tensor, chance: Chance) -> Tensor:
    """A neighbouring slice of noise, which must not spoil this one."""
    lost = F.pad(chance.happens(0.3, 4), (3, 0))[..., None, None]
    noise = chance.uniform(0.1, 0.6, *ONE) + torch.randn_like(images) * chance.uniform(0, 0.4, *ONE)
    return torch.where(lost, noise, images)


EFFECTS: tuple[tuple[Callable[[Tensor, Chance], Tensor], float], ...] = (
    (_contrast, 0.35),
    (_flow_voids, 0.12),
    (_shading, 0.5),
    (_band, 0.08),
    (_ghost, 0.08),
    (_streaks, 0.14),
    (_coarser, 0.2),
    (_filtered, 0.3),
    (_noise, 0.35),
    (_flattened, 0.12),
    (_slice_gains, 0.2),
    (_spoiled, 0.04),
)


def vary(batch: Batch, classes: int, often: float = 1.0) -> Tensor:
    """The batch's images, which lie from 0 to 1, as some other scanner might have shown them.

    ``often`` scales the share of the images that each effect changes.
    """
    images = batch.images.clamp(0, 1)
    chance, alone = Chance(len(images), images.device), _alone(images)
    rows, few = chance.some(0.12 * often)
    if few.rows:
        images[rows] = _tissues(images[rows], batch.rough_labels[rows], classes, few)
    for effect, share in EFFECTS:
        rows, few = chance.some(share * often)
        if few.rows:
            images[rows] = effect(images[rows], few)
    gamma, gain = chance.peaked(-0.6, 0.6, *ONE).exp(), chance.peaked(-0.7, 0.45, *ONE).exp()
    images = (images.clamp_(min=0).pow_(gamma) * gain).clamp_(max=1)
    images[:, 1:3] = torch.where(alone, images[:, :1], images[:, 1:3])
    return images * batch.visible


def _alone(images: Tensor) -> Tensor:
    """Which key frames are the image itself, and must stay so whatever noise is added."""
    return (images[:, 1:3] == images[:, :1]).flatten(2).all(dim=2)[..., None, None]


def _tissues(images: Tensor, labels: Tensor, classes: int, chance: Chance) -> Tensor:
    """Another brightness per class, as after a contrast agent, or beside brighter fat."""
    inside = (labels > 0) & (labels < classes)
    offsets = chance.uniform(-0.03, 0.14, classes + 1).gather(1, labels.flatten(1)).view_as(labels)
    gain, offset = (
        resize(smooth(each * inside, 0.7), images.shape[2:])
        for each in (chance.uniform(-0.45, 0, *ONE), offsets)
    )
    return images * (1 + gain) + offset
