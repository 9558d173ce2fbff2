"""From the context network's answers to labels, with an account of what was doubted and mended."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from nnunet_ext.imaging.contours import tidy_contours
from nnunet_ext.imaging.labels import LV, RV
from nnunet_ext.imaging.valve_plane import trim_base
from nnunet_ext.inference import extent, regions
from nnunet_ext.inference.model import Model
from nnunet_ext.inference.regions import Prediction
from nnunet_ext.measures.doubt import Doubt
from nnunet_ext.networks.context_net import Reading

NO_SHAPE_LOGIT = -4.0  # the most for a slice in which the network draws nothing


@dataclass(frozen=True)
class Sketch:
    """A frame's contours before it is decided which slices count. Arrays follow the slices."""

    labels: np.ndarray
    areas: np.ndarray  # voxels per (slice, value - 1)
    unsure: np.ndarray  # those of them that were a close call
    border: np.ndarray  # those expected on the wrong side of the contour
    presence: np.ndarray  # logits per (slice, group)

    @classmethod
    def of(cls, model: Model, reading: Reading) -> "Sketch":
        shapes, presence = reading
        classes, unsure = regions.decide(shapes.transpose(0, 1))
        labels, label_set = model.label_values[classes], model.label_set
        shares = shapes[..., ::2, ::2].softmax(dim=1)
        border = np.zeros((len(labels), label_set.ignore))
        border[:, model.label_values] = (
            4 * torch.minimum(shares, 1 - shares).sum((2, 3)).cpu().numpy()
        )
        areas, close = (regions.count(each, label_set) for each in (labels, labels * unsure))
        return cls(labels, areas, close, border[:, 1:], presence.cpu().numpy())


def settle(
    model: Model,
    sketches: Sequence[Sketch],
    voxel_ml: float,
    *,
    stills: bool,
    step: int = 1,
    divide: bool = False,
) -> list[Prediction]:
    """The frames' tidy labels. With ``divide``, a ventricle may end within a slice."""
    groups = [model.label_values[classes] for classes in model.networks[0].groups]
    areas = np.array([each.areas for each in sketches])
    pools = np.stack([areas[..., g[np.isin(g, (LV, RV))] - 1].sum(axis=-1) for g in groups], -1)
    logits = np.array([each.presence for each in sketches])
    drawn = np.stack([areas[..., values - 1].any(axis=-1) for values in groups], axis=-1)
    logits = np.where(drawn, logits, logits.clip(max=NO_SHAPE_LOGIT))
    by_group = extent.presence(logits, pools, stills=stills, step=step)
    odds, counted = np.ones((2, *areas.shape))
    for group, values in enumerate(groups):
        own = by_group[..., group]
        shares = own >= 0.5
        if divide and pools[..., group].any():
            shares = extent.shares(own, pools[..., group], stills=stills)
        odds[..., values - 1], counted[..., values - 1] = own[..., None], shares[..., None]
    predictions = []
    for frame, sketch in enumerate(sketches):
        raw, tidy = _tidied(model, sketch, counted[frame])
        counts, taken = regions.count(tidy, model.label_set), counted[frame] > 0
        doubt = Doubt(
            float((sketch.unsure * taken).sum() / max(counts.sum(), 1)),
            *regions.changes_ml(raw, tidy, model.label_set, voxel_ml),
            presence=odds[None, frame],
            counted=counted[None, frame],
            at_stake_ml=np.where(taken, counts, sketch.areas)[None] * voxel_ml,
            border_ml=sketch.border[None] * voxel_ml,
        )
        predictions.append(Prediction(tidy, doubt))
    trim_base([each.labels for each in predictions], counted, model.label_set)
    return predictions


def _tidied(model: Model, sketch: Sketch, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels of the slices that count, before clean-up and after it."""
    raw = sketch.labels.copy()
    for z, index in np.argwhere((counted == 0) & (sketch.areas > 0)):
        raw[z][raw[z] == index + 1] = 0
    tidy = tidy_contours(raw.copy(), model.label_set)
    kept = regions.keep_heart(model, tidy.copy(), thick_slices=True)
    # An island that lay within the wall leaves a hole.
    return raw, kept if np.array_equal(kept, tidy) else tidy_contours(kept, model.label_set)
