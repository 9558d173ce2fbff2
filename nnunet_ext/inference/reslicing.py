"""Short-axis slices cut from a volume, as the context network takes them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from nnunet_ext.imaging.geometry import Grid
from nnunet_ext.inference.model import Model
from nnunet_ext.inference.on_device import sampler
from nnunet_ext.inference.shades import Shades
from nnunet_ext.networks.context import NEIGHBOURS
from nnunet_ext.networks.preparation import PLANS_KEY


@dataclass(frozen=True)
class Slab:
    """Slices along ``axes``, ``step`` of which make up the network's distance between slices."""

    model: Model
    grid: Grid
    step: int

    @classmethod
    def round(
        cls,
        model: Model,
        axes: np.ndarray,
        points_mm: np.ndarray,
        margin_mm: float,
        step: int,
        coarseness: float = 1.0,
    ) -> "Slab":
        """The slab that holds ``(n, 3)`` points."""
        planned = model.configuration
        spacing_mm = np.array([planned[PLANS_KEY]["neighbour_mm"] / step, *planned["spacing"]])
        spacing_mm[1:] *= coarseness
        along = points_mm @ axes.T
        multiple = np.array([1, *[model.networks[0].size_multiple] * 2])
        shape = np.ceil((np.ptp(along, axis=0) + 2 * margin_mm) / spacing_mm / multiple) * multiple
        centre = (along.min(axis=0) + along.max(axis=0)) / 2 @ axes
        return cls(model, Grid.centred(shape, axes * spacing_mm[:, None], centre), step)

    @property
    def inner(self) -> slice:
        """Its own slices, among those that ``cutter`` gives."""
        reach = self.step * max(NEIGHBOURS)
        return slice(reach, reach + self.grid.shape[0])

    def cutter(self, native: Grid, shades: Shades) -> Callable[[np.ndarray], Tensor]:
        """What cuts it from each phase, with its neighbours."""
        slices, samples = self.inner.stop + self.inner.start, 1 + (self.step > 1)
        steps = self.grid.steps_mm / np.array([[samples], [1], [1]])
        centre = self.grid.corners_mm().mean(axis=0)
        fine = Grid.centred((slices * samples, *self.grid.shape[1:]), steps, centre)
        box = native.box_round(fine.corners_mm())
        sample = sampler(native.cropped(box), fine, self.model.device)

        def cut(volume: np.ndarray) -> Tensor:
            pixels = shades.apply(volume[box], self.model.device)
            return sample(pixels[None])[0].unflatten(0, (slices, samples)).mean(dim=1)

        return cut
