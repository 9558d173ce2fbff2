"""The context network on a volume: resliced along the heart's axes, and brought back."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy import special
from torch import Tensor

from nnunet_ext.imaging.separable import along_axes, gaussian_matrix
from nnunet_ext.imaging.series import MIN_CINE_FRAMES, Scan
from nnunet_ext.inference import regions
from nnunet_ext.inference.axes import Sighting
from nnunet_ext.inference.model import Model
from nnunet_ext.inference.on_device import sampler
from nnunet_ext.inference.reading import read_frames
from nnunet_ext.inference.regions import Prediction
from nnunet_ext.inference.reslicing import Slab
from nnunet_ext.inference.settling import Sketch, settle
from nnunet_ext.jobs import ahead
from nnunet_ext.networks.context import key_frames

STEP = 3  # slices to each of a cine's
MARGIN_PIXELS = 10
SMOOTHING = (0.8, 0.55, 0.55)  # in slices and pixels
FADE_LOGITS = 2.0  # over which a ventricle's end slice comes in, so that it moves without jumps


def segment_whole_heart(
    model: Model, scan: Scan, heart: Sighting, advance: Callable[[float], None]
) -> Iterator[Prediction]:
    """Labels on the scan's grid for each phase, of which the first showed ``heart``."""
    margin_mm = MARGIN_PIXELS * model.configuration["spacing"][0]
    stills = scan.acquisition.stills or scan.frames < MIN_CINE_FRAMES
    while True:
        slab = Slab.round(model, heart.axes, heart.points_mm, margin_mm, STEP)
        cut = slab.cutter(scan.grid, heart.shades)
        stacks = torch.stack([cut(volume).half().cpu() for volume in ahead(scan.images())])
        keys = key_frames(stacks[:, slab.inner].numpy())
        sketches = []
        for sketch in read_frames(
            model,
            _on(model.device, stacks),
            scan.frames,
            keys,
            STEP,
            partial(Sketch.of, model),
            stills=stills,
            chosen=slab.inner,
            upright=True,
        ):
            sketches.append(sketch)
            advance(1 / scan.frames)
        frames = settle(model, sketches, slab.grid.voxel_ml, stills=stills, step=STEP)
        used = np.any([each.labels for each in frames], axis=0)
        # The first phase may have been a small one.
        if (
            used[1:-1, 1:-1, 1:-1].sum() == used.sum()
            or margin_mm > np.ptp(heart.points_mm, 0).max() / 3
        ):
            break
        margin_mm *= 2
    place = scan.grid.box_round(slab.grid.corners_mm())
    if used.any():
        place = scan.grid.box_round(
            slab.grid.to_patient(np.argwhere(used)), slab.grid.spacing_mm[0]
        )
    sample = sampler(slab.grid, scan.grid.cropped(place), model.device)
    blur = [gaussian_matrix(*each) for each in zip(slab.grid.shape, SMOOTHING, strict=True)]
    for each in frames:
        shares = sample(along_axes(_shares(model, each), blur))
        classes, _ = regions.decide(torch.cat([1 - shares.sum(dim=0, keepdim=True), shares]))
        native = regions.keep_heart(model, model.label_values[classes], thick_slices=False)
        yield Prediction(
            regions.pasted(native, place, scan.grid.shape), replace(each.doubt, axes=heart.axes)
        )


def _on(device: torch.device, stacks: Tensor) -> Callable[[int], Tensor]:
    return lambda frame: stacks[frame].to(device, torch.float32)


def _shares(model: Model, frame: Prediction) -> Tensor:
    """Per class but the background, a mask that fades out over each ventricle's end."""
    labels, presence = frame.labels, np.asarray(frame.doubt.presence)[0]
    fades = (special.logit(presence) / FADE_LOGITS + 0.5).clip(0, 1).astype(np.float32)
    shares = np.zeros((len(model.label_values) - 1, *labels.shape), np.float32)
    for share, value in zip(shares, model.label_values[1:], strict=True):
        if (taken := np.flatnonzero(fades[:, value - 1] >= 0.5)).size:
            nearest = labels[np.arange(len(labels)).clip(taken[0], taken[-1])]
            share[:] = (nearest == value) * fades[:, value - 1, None, None]
    return torch.from_numpy(shares).to(model.device)
