"""Bringing a scan's blood and muscle to the grey values that the network knows best.

Percentiles alone leave the heart dim beside bright fat, and pale after a contrast agent.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from nnunet_ext.imaging.labels import LV, MYO
from nnunet_ext.inference.model import Model
from nnunet_ext.networks.preparation import PLANS_KEY, intensity_range, scaled

LEAST_PIXELS = 200
MOST_GAMMA = 2.5


@dataclass(frozen=True)
class Shades:
    """From the scanner's values to the network's, which run from 0 to 1."""

    limits: tuple[float, float]
    gamma: float = 1.0

    @classmethod
    def of(cls, model: Model, pixels: np.ndarray) -> "Shades":
        return cls(intensity_range(pixels, model.configuration[PLANS_KEY]["clip_percentiles"]))

    def apply(self, pixels: np.ndarray, device: torch.device) -> Tensor:
        values = scaled(pixels, self.limits, device)
        return values if self.gamma == 1 else values.pow_(self.gamma)

    def fitted(self, model: Model, images: Tensor, labels: np.ndarray) -> "Shades":
        """Better ones, from ``images`` in these shades and the labels of a first look at them.

        The plans' ``usual_shades`` are the grey of blood, and the most for muscle over blood.
        """
        usual = model.configuration[PLANS_KEY].get("usual_shades")
        greys = [images.cpu().numpy()[labels == value] for value in (LV, MYO)]
        if not usual or min(map(len, greys)) < LEAST_PIXELS:
            return self
        blood, muscle = (float(np.median(each)) ** (1 / self.gamma) for each in greys)
        if not blood > muscle > 0:
            return self
        gamma = min(max(math.log(usual[1]) / math.log(muscle / blood), 1), MOST_GAMMA)
        low, high = self.limits
        return replace(
            self, limits=(low, low + (high - low) * blood / usual[0] ** (1 / gamma)), gamma=gamma
        )
