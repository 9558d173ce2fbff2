"""A stock 2D or 3D network over the phases of a scan, one phase in memory at a time."""

import numpy as np
from torch import Tensor

from nnunet_ext.imaging.components import keep_largest
from nnunet_ext.imaging.geometry import AxisOrder, Grid, bounding_box
from nnunet_ext.imaging.separable import along_axes
from nnunet_ext.inference import regions
from nnunet_ext.inference.model import Model
from nnunet_ext.inference.on_device import largest_on
from nnunet_ext.inference.regions import Box, Prediction
from nnunet_ext.inference.stock_preparation import StockPreparation
from nnunet_ext.inference.tiles import tiled_logits

MARGIN_MM = 10.0


class VolumeSegmenter:
    """Finds the heart in the first phase it is given, and looks only there until it has moved."""

    def __init__(self, model: Model, grid: Grid) -> None:
        self.model, self.grid = model, grid
        self.order = _axis_order(model, grid)
        self.view = grid.reordered(self.order)
        self.crop: Box | None = None
        self.box: Box | None = None

    def __call__(self, volume: np.ndarray) -> Prediction:
        volume = self.order.apply(volume)
        crop = bounding_box(volume != 0)
        if crop != self.crop:
            self.crop, self.box = crop, None
            self.preparation = StockPreparation(
                self.model, volume[crop].shape, self.view.spacing_mm
            )
        prediction = self._segment(self.preparation.normalised(volume[crop]), crop)
        return Prediction(self.order.inverse().apply(prediction.labels), prediction.doubt)

    def _segment(self, normalised: Tensor, crop: Box) -> Prediction:
        preparation, model = self.preparation, self.model
        whole = tuple(slice(0, size) for size in preparation.size)
        margin = np.ceil(MARGIN_MM / preparation.target_mm).astype(int).tolist()
        patch = [
            *preparation.size[: 3 - len(model.configuration["patch_size"])],
            *model.configuration["patch_size"],
        ]
        if (
            self.box is None
            and model.has_our_labels
            and (np.greater(preparation.size, patch)).any()
        ):
            everything = preparation.resampled(normalised, whole)
            found, _ = regions.decide(tiled_logits(model, everything, overlap=0.1, mirror=False))
            heart = regions.find_heart(model.label_values[found])
            self.box = heart and regions.widened(heart, margin, patch, preparation.size)
        while True:
            box = self.box or whole
            images = preparation.resampled(normalised, box)
            logits = tiled_logits(model, images, overlap=0.5, mirror=model.mirrors(frames=1))
            _, seen = regions.back_to_image(preparation.to_image, box)
            # Between background voxels lies only background, which needs no resampling.
            inner = regions.foreground_box(logits)
            to_image, filled = regions.back_to_image(
                preparation.to_image, regions.within(inner, box)
            )
            classes, unsure = regions.decide(along_axes(logits[:, *inner], to_image))
            labels = keep_largest(
                model.label_values[classes],
                thick_slices=self.view.is_stack,
                largest=largest_on(model.device),
            )
            if not regions.reaches_edge(labels, filled, seen, preparation.shape):
                break
            self.box = regions.widened(box, margin, patch, preparation.size)
        return regions.pasted(labels, unsure, regions.within(filled, crop), self.view.shape)


def _axis_order(model: Model, grid: Grid) -> AxisOrder:
    """The order in which the model's reader and plans would present this file."""
    plans = model.folder.plans
    order = AxisOrder()
    native = model.folder.dataset.get("nnunet_ext", {}).get("reoriented") is False
    if native or plans["image_reader_writer"].endswith("WithReorient"):
        order = grid.ras_order()
    axes, flips = (
        np.take(each, plans["transpose_forward"]).tolist() for each in (order.axes, order.flips)
    )
    order = AxisOrder(tuple(axes), tuple(flips))
    # Slices saved along another axis than in training would be cut the wrong way.
    spacing = plans["original_median_spacing_after_transp"]
    misplaced = grid.reordered(order).spacing_mm.argmax() != 0 == np.argmax(spacing)
    return grid.standard_order() if grid.is_stack and model.wants_stacks and misplaced else order
