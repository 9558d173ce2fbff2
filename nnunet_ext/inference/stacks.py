"""The context network over a short-axis stack, in a box that is centred on the heart."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np
import torch
from torch import Tensor

from nnunet_ext.hardware import release_memory
from nnunet_ext.imaging.geometry import bounding_box
from nnunet_ext.imaging.separable import along_axes, cubic_matrix
from nnunet_ext.imaging.series import Series
from nnunet_ext.inference import regions
from nnunet_ext.inference.model import Model
from nnunet_ext.inference.reading import brighter, read_frames, read_windows
from nnunet_ext.inference.regions import Box, Prediction
from nnunet_ext.inference.settling import Sketch, settle
from nnunet_ext.inference.shades import Shades
from nnunet_ext.networks.context import key_frames, neighbour_step, windows
from nnunet_ext.networks.context_net import Reading
from nnunet_ext.networks.preparation import PLANS_KEY

MARGIN_PIXELS, SMALLEST_PIXELS = 12, 112
RELEASE_FRAMES = 10
SCOUTS = ((4, 1.3), (12, 1.0))  # slices and pixel size of a first look, and of one if that fails


@dataclass(frozen=True)
class View:
    """A box of the network's pixels over a series' slices. Its centre may lie between pixels."""

    model: Model
    series: Series
    centre: np.ndarray  # y and x, in the series' pixels
    wanted: np.ndarray  # the size, in the network's
    shades: Shades
    coarseness: float = 1.0  # of those pixels, against the plans'

    @cached_property
    def ratios(self) -> np.ndarray:
        planned = self.model.configuration["spacing"] / self.series.grid.spacing_mm[1:]
        return self.coarseness * planned

    @cached_property
    def size(self) -> np.ndarray:
        multiple = self.model.networks[0].size_multiple
        return np.ceil(self.wanted / multiple).astype(int) * multiple

    @cached_property
    def box(self) -> Box:
        """The series' pixels that it covers."""
        half, shape = (self.size - 1) / 2 * self.ratios, self.series.grid.shape[1:]
        low, high = np.ceil(self.centre - half).clip(0), np.minimum(self.centre + half + 1, shape)
        return tuple(map(slice, low.astype(int).tolist(), high.astype(int).tolist()))

    @property
    def pixels(self) -> np.ndarray:
        return self.series.pixels[:, :, self.box[0], self.box[1]]

    @cached_property
    def to_network(self) -> list[np.ndarray]:
        return [
            cubic_matrix(centre + (np.arange(size) - (size - 1) / 2) * ratio, length, ratio)
            for centre, size, ratio, length in zip(
                self.centre, self.size, self.ratios, self.series.grid.shape[1:], strict=True
            )
        ]

    @cached_property
    def to_image(self) -> list[np.ndarray]:
        return [
            cubic_matrix((np.arange(part.start, part.stop) - centre) / ratio + (size - 1) / 2, size)
            for centre, size, ratio, part in zip(
                self.centre, self.size, self.ratios, self.box, strict=True
            )
        ]

    def stack(self, frame: int) -> Tensor:
        used = [bounding_box(np.any(matrix, axis=0))[0] for matrix in self.to_network]
        pixels = self.shades.apply(self.series.pixels[frame][:, *used], self.model.device)
        matrices = [matrix[:, part] for matrix, part in zip(self.to_network, used, strict=True)]
        return along_axes(pixels, matrices).clamp_(0, 1)

    def sketch(self, reading: Reading) -> Sketch:
        """On the series' pixels within the box."""
        return Sketch.of(
            self.model, reading._replace(shapes=along_axes(reading.shapes, self.to_image))
        )

    def round(self, low: np.ndarray, high: np.ndarray, margins: int = 1) -> "View":
        """The view round what lies between two corners, in the series' pixels."""
        wanted = (high - low) * self.coarseness / self.ratios + 2 * margins * MARGIN_PIXELS
        wanted = wanted.clip(SMALLEST_PIXELS)
        return replace(self, centre=(low + high - 1) / 2, wanted=wanted, coarseness=1.0)


def _corners(box: Box) -> np.ndarray:
    return np.array([(part.start, part.stop) for part in box]).T


def segment_stack(
    model: Model, series: Series, advance: Callable[[float], None]
) -> Iterator[Prediction]:
    """Labels for each frame of a series in the standard axis order."""
    shape = series.grid.shape
    neighbour_mm = model.configuration[PLANS_KEY]["neighbour_mm"]
    step = neighbour_step(series.grid.spacing_mm[0], neighbour_mm)
    looks = (_scout(model, series, step, *each) for each in SCOUTS)
    if (view := next(filter(None, looks), None)) is None:
        advance(1)
        yield from (Prediction(np.zeros(shape, dtype=np.uint8)) for _ in series.pixels)
        return
    keys = key_frames(view.pixels)
    for margins in count(2):
        sketches = []
        for sketch in read_frames(
            model, view.stack, len(series), keys, step, view.sketch, stills=series.stills
        ):
            sketches.append(sketch)
            advance(1 / len(series))
            if not len(sketches) % RELEASE_FRAMES:
                release_memory(len(series))
        frames = settle(
            model, sketches, series.grid.voxel_ml, stills=series.stills, step=step, divide=True
        )
        used = np.max([each.labels.max(axis=0) for each in frames], axis=0) > 0
        if not regions.reaches_edge(used, view.box, shape[1:]):
            break
        low, high = _corners(regions.within(bounding_box(used), view.box))
        view = view.round(low, high, margins)
    for each in frames:
        yield Prediction(regions.pasted(each.labels, (slice(None), *view.box), shape), each.doubt)
    del sketches, frames
    release_memory(len(series))


def _scout(model: Model, series: Series, step: int, slices: int, coarseness: float) -> View | None:
    """A first look at whole images, of a few slices in the frame with the most blood."""
    signal = np.any(series.pixels[0], axis=0)
    low, high = _corners(bounding_box(signal))
    shades = Shades.of(model, series.pixels)
    whole = View(model, series, (low + high - 1) / 2, high - low, shades, coarseness)
    whole = replace(whole, wanted=(high - low) / whole.ratios)
    frames = key_frames(whole.pixels)
    stacks = {frame: whole.stack(frame) for frame in set(frames)}
    keys = torch.stack([stacks[frame] for frame in frames])
    full = keys[brighter(keys)]
    chosen = np.unique(np.linspace(0, len(full) - 1, slices + 2)[1:-1].round().astype(int))
    reading = read_windows(model, windows(full, keys, step, chosen.tolist()))
    classes, _ = regions.decide(model.networks[0].vetoed(reading).transpose(0, 1))
    if (heart := regions.find_all(model, classes)) is None:
        return None
    fitted = shades.fitted(model, full[chosen.tolist()], model.label_values[classes])
    return replace(whole, shades=fitted).round(
        *whole.centre + 0.5 + (_corners(heart[1:]) - whole.size / 2) * whole.ratios
    )
