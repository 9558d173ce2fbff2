"""The slices of a result that a person looks at: in the player, on the sheets and in the movie."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nnunet_ext.imaging.geometry import AxisOrder, bounding_box
from nnunet_ext.imaging.labels import LV, is_heart
from nnunet_ext.imaging.overlay import contour_tile, display_range, grey_tile, heart_square, joined
from nnunet_ext.imaging.series import Segmentation, Series
from nnunet_ext.measures.volumes import base_is_last
from nnunet_ext.reporting.pages import picture_url

MAX_STACK_SLICES, MAX_VOLUME_SLICES, MAX_FRAMES = 24, 7, 60
MAX_TILE_PIXELS, SHEET_TILE_PIXELS, MOVIE_TILE_PIXELS = 192, 170, 320


@dataclass(frozen=True, eq=False)
class View:
    """Parallel slices through the heart as ``(frame, slice, y, x)``."""

    title: str
    pixels: np.ndarray
    labels: np.ndarray
    slices: list[int]  # the ones to show, in order
    square: tuple[float, float, float, float]
    limits: tuple[float, float]

    def tile(self, frame: int, z: int, size: int) -> Image.Image:
        return contour_tile(
            self.pixels[frame, z], self.labels[frame, z], self.limits, self.square, size
        )

    def sheet(self, frame: int) -> list[str]:
        tiles = (self.tile(frame, z, SHEET_TILE_PIXELS) for z in self.slices)
        return [picture_url(tile, "jpeg", quality=88, subsampling=0) for tile in tiles]

    def for_player(self, frames: list[int]) -> dict[str, Any]:
        """Per slice, one strip of images and one of labels, with the frames from top to bottom."""
        left, top, right, bottom = self.square
        size = min(MAX_TILE_PIXELS, round(max(right - left, bottom - top)))
        images, labels = [], []
        for z in self.slices:
            greys = [grey_tile(self.pixels[t, z], self.limits, self.square, size) for t in frames]
            images.append(picture_url(joined(greys, axis=0), "jpeg", quality=85))
            masks = [
                Image.fromarray(60 * self.labels[t, z]).transform(
                    (size, size), Image.Transform.EXTENT, self.square
                )
                for t in frames
            ]
            labels.append(picture_url(joined(masks, axis=0), compress_level=3))
        return {"size": size, "images": images, "labels": labels}


def spread(first: int, last: int, most: int) -> list[int]:
    return np.linspace(first, last, min(abs(last - first) + 1, most)).round().astype(int).tolist()


def views_of(series: Series, segmentation: Segmentation) -> list[View]:
    """A stack from base to apex, or three orthogonal planes through an isotropic volume."""
    series, segmentation = series.standard(), segmentation.standard()
    if series.grid.is_stack:
        areas = segmentation.counts.sum(axis=0)
        slices = spread(0, len(areas) - 1, MAX_STACK_SLICES)
        return [
            _view(
                "Short axis",
                series,
                segmentation,
                AxisOrder(),
                slices[:: -1 if base_is_last(areas) else 1],
            )
        ]
    views = []
    for axis in range(3):
        others = [other for other in range(3) if other != axis]
        down, across = sorted(
            others, key=lambda other: -np.abs(series.grid.directions[other] @ [0, 0.5, 1])
        )
        upwards = series.grid.directions @ [[0, 1], [0.5, 0.5], [1, 0]]
        order = AxisOrder(
            (axis, down, across), (False, bool(upwards[down, 0] > 0), bool(upwards[across, 1] > 0))
        )
        heart = order.apply(np.any(is_heart(segmentation.labels), axis=0))
        part = bounding_box(heart)[0] if heart.any() else slice(0, len(heart))
        inset = (part.stop - part.start) // 10
        slices = spread(part.start + inset, part.stop - 1 - inset, MAX_VOLUME_SLICES)
        normal = np.abs(series.grid.directions[axis])
        title = (
            ("Sagittal", "Coronal", "Axial")[normal.argmax()]
            if normal.max() > 0.95
            else f"Across {'zyx'[axis]}"
        )
        views.append(_view(title, series, segmentation, order, slices))
    return views


def _view(
    title: str, series: Series, segmentation: Segmentation, order: AxisOrder, slices: list[int]
) -> View:
    pixels, labels = order.apply(series.pixels), order.apply(segmentation.labels)
    square = heart_square(labels, series.grid.reordered(order).spacing_mm[1:])
    left, top, right, bottom = np.clip(square, 0, None).astype(int)
    limits = display_range(pixels[:: max(1, len(pixels) // 4), slices, top:bottom, left:right])
    return View(title, pixels, labels, slices, square, limits)


def write_movie(path: Path, views: list[View], frame_time_ms: float | None) -> None:
    """The cycle at its true speed, as a looping GIF: three levels of a stack, or three planes."""
    panels = [(view, view.slices[len(view.slices) // 2]) for view in views]
    if len(views) == 1:
        view = views[0]
        shown = [
            z for z in view.slices if (view.labels[:, z] == LV).any(axis=(1, 2)).all()
        ] or view.slices
        panels = [(view, shown[int(share * len(shown))]) for share in (0.15, 0.5, 0.8)]
    first, *rest = (
        joined([view.tile(frame, z, MOVIE_TILE_PIXELS) for view, z in panels], axis=1)
        for frame in range(len(views[0].pixels))
    )
    # A GIF counts in hundredths of a second, and players slow down anything under two.
    duration = max(20, round(frame_time_ms or 50, -1))
    first.save(path, save_all=True, append_images=rest, duration=duration, loop=0)
