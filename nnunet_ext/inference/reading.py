"""The context network over the frames of a prepared stack."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from nnunet_ext.hardware import batch_voxels
from nnunet_ext.inference.extent import TIP
from nnunet_ext.inference.model import Model
from nnunet_ext.inference.threads import side_by_side
from nnunet_ext.motion.flow import optical_flow
from nnunet_ext.motion.warping import smooth, warp
from nnunet_ext.networks.context import windows
from nnunet_ext.networks.context_net import MIRRORS, Reading, Signs

T = TypeVar("T")
Frame = tuple[Tensor, Reading]  # its images, and the answers for them

NEIGHBOUR_WEIGHT = 0.5  # of each neighbouring frame, where it matches perfectly
DOUBTFUL_LOGIT = 4.0  # a mirror moves the decision on an end slice by up to this much
MATCH = 0.08  # the difference in intensity at which a warped frame stops counting


@torch.inference_mode()
def read_windows(model: Model, images: Tensor, mirrors: Sequence[Signs] = MIRRORS[:1]) -> Reading:
    """The mean over folds and mirrorings of the answers for ``(slice, 7, y, x)`` windows."""
    count = max(1, batch_voxels(model.device) // images[0, 0].numel())
    parts = []
    for few in images.split(count):
        with torch.autocast(model.device.type, enabled=model.device.type == "cuda"):
            parts.append(Reading.mean([net.read_mirrored(few, mirrors) for net in model.networks]))
    return parts[0] if len(parts) == 1 else Reading(*map(torch.cat, zip(*parts, strict=True)))


@torch.inference_mode()
def _read_once(model: Model, images: Tensor, mirror: int) -> Reading:
    """In one mirror, but in all of them where much hangs on whether a slice counts."""
    reading = read_windows(model, images, [MIRRORS[mirror]])
    shares = reading.shapes[..., ::4, ::4].softmax(dim=1).sum(dim=(2, 3))
    areas = shares @ model.networks[0].members.T
    doubtful = (reading.presence.abs() < DOUBTFUL_LOGIT) & (areas > TIP * areas.amax(dim=0))
    if len(rows := doubtful.any(dim=1).nonzero()[:, 0]):
        others = read_windows(model, images[rows], MIRRORS[:mirror] + MIRRORS[mirror + 1 :])
        for own, other in zip(reading, others, strict=True):
            own[rows] = other.lerp(own[rows], 1 / len(MIRRORS))
    return reading


def read_frames(
    model: Model,
    stack: Callable[[int], Tensor],
    frames: int,
    keys: tuple[int, int],
    step: int,
    finish: Callable[[Reading], T],
    *,
    stills: bool,
    chosen: slice = slice(None),
) -> Iterator[T]:
    """What ``finish`` makes of each frame's answers for the ``chosen`` slices.

    ``stack`` gives a frame's ``(z, y, x)`` images. In a cine, each frame's shapes are averaged with
    those of its two neighbours, warped onto it by optical flow. Every other frame is then read in
    a mirror, which gives the gain of mirroring at no cost. Only a few frames are held at a time.
    """
    key_stacks = torch.stack([stack(key) for key in keys])
    first = keys[int(key_stacks.sum(dim=(1, 2, 3)).argmax())]  # whichever frame was saved first

    def alone(frame: int) -> Frame:
        images = windows(stack(frame), key_stacks, step, chosen)
        if model.mirrors(frames):
            return images[:, :1].contiguous(), read_windows(model, images, MIRRORS)
        mirror = 0 if stills else (frame - first) % frames % 2
        return images[:, :1].contiguous(), _read_once(model, images, mirror)

    with side_by_side(model.device, frames) as mapped:
        if stills:
            yield from mapped(lambda frame: finish(alone(frame)[1]), range(frames))
        else:
            read = mapped(alone, [frames - 1, *range(frames - 1)])
            yield from mapped(lambda three: finish(_aggregated(*three)), _in_threes(read))


def _in_threes(ring: Iterator[T]) -> Iterator[tuple[T, T, T]]:
    """Each item between its neighbours, from a ring that begins with its last."""
    before, own = last, first = next(ring), next(ring)
    for after in ring:
        yield before, own, after
        before, own = own, after
    yield before, own, last
    yield own, last, first


def _aggregated(before: Frame, own: Frame, after: Frame) -> Reading:
    image, reading = own
    total, weights = reading.shapes, torch.ones_like(image)
    for other, (shapes, _) in (before, after):
        moved = warp(torch.cat([other, shapes], dim=1), optical_flow(image, other))
        mismatch = smooth((moved[:, :1] - image).square_(), 1.0)
        weight = mismatch.div_(-(MATCH**2)).exp_().mul_(NEIGHBOUR_WEIGHT)
        total, weights = torch.addcmul(total, weight, moved[:, 1:]), weights + weight
    return reading._replace(shapes=total / weights)
