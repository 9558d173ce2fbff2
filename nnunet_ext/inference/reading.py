"""The context network over the frames of a prepared stack."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nnunet_ext.hardware import batch_voxels
from nnunet_ext.inference.extent import TIP
from nnunet_ext.inference.model import Model
from nnunet_ext.inference.threads import side_by_side
from nnunet_ext.inference.turns import VIEWS, heart_angle, turned
from nnunet_ext.motion.flow import optical_flow
from nnunet_ext.motion.warping import smooth, warp
from nnunet_ext.networks.context import windows
from nnunet_ext.networks.context_net import MIRRORS, Reading, Signs

USUAL_MIRRORS = MIRRORS[:2]  # which give most of the gain
NEIGHBOUR_WEIGHT = 0.5  # of each neighbouring frame, where it matches perfectly
DOUBTFUL_LOGIT = 4.0  # another view moves the decision on an end slice by up to this much
CPU_BATCH_PIXELS = 70_000  # more take more memory, and no less time
MATCH = 0.08  # the difference in intensity at which a warped frame stops counting


class Frame(NamedTuple):
    images: Tensor
    reading: Reading
    onward: Tensor  # the optical flow to the next frame


@torch.inference_mode()
def read_windows(model: Model, images: Tensor, mirrors: Sequence[Signs] = MIRRORS[:1]) -> Reading:
    """The mean over folds and mirrorings of the answers for ``(slice, 7, y, x)`` windows."""
    pixels = CPU_BATCH_PIXELS if model.device.type == "cpu" else batch_voxels(model.device)
    parts = []
    for few in images.chunk(math.ceil(images[:, 0].numel() / pixels)):
        with torch.autocast(model.device.type, enabled=model.device.type == "cuda"):
            parts.append(Reading.mean([net.read_mirrored(few, mirrors) for net in model.networks]))
    return parts[0] if len(parts) == 1 else Reading(*map(torch.cat, zip(*parts, strict=True)))


@torch.inference_mode()
def _read(model: Model, images: Tensor, mirrors: Sequence[Signs], views: range) -> Reading:
    """All slices in ``mirrors``. Doubtful ones get more, and are decided in ``views``, if any."""
    reading = read_windows(model, images, mirrors)
    shares = reading.shapes[..., ::4, ::4].softmax(dim=1)
    masks = torch.einsum("gc,scyx->sgyx", model.networks[0].members, shares)
    areas = masks.sum(dim=(2, 3))
    doubtful = (reading.presence.abs() < DOUBTFUL_LOGIT) & (areas > TIP * areas.amax(dim=0))
    if not len(rows := doubtful.any(dim=1).nonzero()[:, 0]):
        return reading
    few, wanted = images[rows], USUAL_MIRRORS if views else MIRRORS
    believed = (masks * reading.presence.sigmoid()[..., None, None]).sum(dim=0)
    if others := [each for each in wanted if each not in mirrors]:
        for own, other in zip(reading, read_windows(model, few, others), strict=True):
            own[rows] = other.lerp(own[rows], len(mirrors) / len(wanted))
    if views:
        angle = heart_angle(believed)
        answers = read_windows(model, torch.cat([turned(few, angle, view) for view in views]))
        reading.presence[rows] = answers.presence.unflatten(0, (len(views), -1)).mean(dim=0)
    return reading


def brighter(key_stacks: Tensor) -> int:
    """Which of the two key frames holds more blood."""
    return int(key_stacks.sum(dim=(1, 2, 3)).argmax())


def read_frames[T](
    model: Model,
    stack: Callable[[int], Tensor],
    frames: int,
    keys: tuple[int, int],
    step: int,
    finish: Callable[[Reading], T],
    *,
    stills: bool,
    chosen: slice = slice(None),
    upright: bool = False,
) -> Iterator[T]:
    """What ``finish`` makes of each frame's answers for the ``chosen`` slices.

    ``stack`` gives a frame's ``(z, y, x)`` images. In a cine, each frame's shapes are averaged with
    those of its two neighbours, warped onto it by optical flow. Every other frame is then read in
    a mirror, which gives the gain of mirroring at no cost. Only a few frames are held at a time.
    ``upright`` images were cut along the heart's axes, so turning them would add nothing.
    """
    key_stacks = torch.stack([stack(key) for key in keys])
    first = keys[brighter(key_stacks)]  # whichever frame was saved first

    def alone(frame: int) -> tuple[Tensor, Reading]:
        images = windows(stack(frame), key_stacks, step, chosen)
        mirrors = MIRRORS if model.tta or upright else USUAL_MIRRORS
        views = range(0 if upright else VIEWS)
        if not model.mirrors(frames):
            half = 0 if stills else (frame - first) % frames % 2
            mirrors, views = (USUAL_MIRRORS[half],), views if stills else views[half::2]
        return images[:, :1].contiguous(), _read(model, images, mirrors, views)

    def in_motion(frame: int) -> Frame:
        images, reading = alone(frame)
        following = stack((frame + 1) % frames)[chosen, None]
        return Frame(images, reading, optical_flow(images, following))

    with side_by_side(model.device, frames) as mapped:
        if stills:
            yield from mapped(lambda frame: finish(alone(frame)[1]), range(frames))
        else:
            read = mapped(in_motion, [frames - 1, *range(frames - 1)])
            yield from mapped(lambda three: finish(_aggregated(*three)), _in_threes(read))


def _in_threes[T](ring: Iterator[T]) -> Iterator[tuple[T, T, T]]:
    """Each item between its neighbours, from a ring that begins with its last."""
    before, own = last, first = next(ring), next(ring)
    for after in ring:
        yield before, own, after
        before, own = own, after
    yield before, own, last
    yield own, last, first


def _aggregated(before: Frame, own: Frame, after: Frame) -> Reading:
    image, reading, _ = own
    total, weights = reading.shapes, torch.ones_like(image)
    # Over so short a way, the flow back is the flow here reversed.
    for other, flow in ((before, -before.onward), (after, own.onward)):
        moved = warp(torch.cat([other.images, other.reading.shapes], dim=1), flow)
        mismatch = smooth((moved[:, :1] - image).square_(), 1.0)
        weight = mismatch.div_(-(MATCH**2)).exp_().mul_(NEIGHBOUR_WEIGHT)
        total, weights = torch.addcmul(total, weight, moved[:, 1:]), weights + weight
    return reading._replace(shapes=total / weights)
