"""Pictures of slices with contours on them."""

import numpy as np
from PIL import Image, ImageColor

from nnunet_ext.imaging.geometry import bounding_box
from nnunet_ext.imaging.labels import LV, MYO, LabelSet

MARGIN_MM = 22.0
MARGIN_SHARE = 0.35  # of the extent of a small heart, such as a mouse's
BLOOD_WHITE = 1.4  # times the heart's brighter pixels
_KERNEL_REACH = np.array([-3, -3, 3, 3])


def heart_square(
    labels: np.ndarray, spacing_mm: np.ndarray, label_set: LabelSet
) -> tuple[float, float, float, float]:
    """Left, top, right and bottom of a square in the patient round ``(..., y, x)`` labels."""
    shape = np.array(labels.shape[-2:])
    stacks = labels if labels.ndim > 3 else labels.reshape(1, -1, *shape)
    heart = np.any([label_set.is_structure(stack).any(axis=0) for stack in stacks], axis=0)
    centre, half_mm = shape / 2, (shape * spacing_mm).max() / 2
    if heart.any():
        box = np.array([(part.start, part.stop) for part in bounding_box(heart)])
        extent_mm = (np.ptp(box, axis=1) * spacing_mm).max()
        centre, half_mm = box.mean(axis=1), extent_mm / 2 + min(MARGIN_MM, MARGIN_SHARE * extent_mm)
    (top, left), (bottom, right) = centre - half_mm / spacing_mm, centre + half_mm / spacing_mm
    return float(left), float(top), float(right), float(bottom)


def display_range(pixels: np.ndarray, heart: np.ndarray | None = None) -> tuple[float, float]:
    """``heart`` holds the grey values within the labels, since fat is often far brighter."""
    low, high = np.percentile(pixels[..., ::3, ::3], [0.5, 99.7])
    if heart is not None and heart.size and (blood := np.percentile(heart, 95)) > low:
        high = min(high, low + BLOOD_WHITE * (blood - low))
    return float(low), float(max(high, low + 1e-6))


def grey_tile(
    image: np.ndarray, limits: tuple[float, float], square: tuple[float, ...], size: int
) -> Image.Image:
    low, high = limits
    left, top, right, bottom = (np.floor(square).astype(int) + _KERNEL_REACH).tolist()
    part = image[max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)].astype(np.float32)
    grey = ((part - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)
    picture = Image.new("L", (right - left, bottom - top))  # black beyond the image
    picture.paste(Image.fromarray(grey), (max(-left, 0), max(-top, 0)))
    within = square[0] - left, square[1] - top, square[2] - left, square[3] - top
    return picture.resize((size, size), Image.Resampling.BICUBIC, within)


def joined(pictures: list[Image.Image], *, axis: int) -> Image.Image:
    return Image.fromarray(np.concatenate([np.asarray(each) for each in pictures], axis))


def outlined(labels: np.ndarray, label_set: LabelSet) -> dict[str, np.ndarray]:
    """The region to outline for each structure, in the order of drawing.

    The myocardium's is the epicardium, since the LV's outline is the endocardium.
    """
    order = sorted(label_set, key=lambda structure: (structure.value != MYO, -structure.value))
    regions = {structure.name: labels == structure.value for structure in order}
    if "myo" in regions and regions["myo"].any():
        regions["myo"] |= labels == LV
    return regions


def contour_tile(
    image: np.ndarray,
    labels: np.ndarray,
    limits: tuple[float, float],
    square: tuple[float, ...],
    size: int,
    label_set: LabelSet,
) -> Image.Image:
    colour = np.array(grey_tile(image, limits, square, size).convert("RGB"))
    for name, region in outlined(labels, label_set).items():
        if not region.any():
            continue
        inside = np.array(grey_tile(region, (0, 1), square, size)) > 127
        padded = np.pad(inside, 1)
        core = padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
        colour[inside & ~core] = ImageColor.getrgb(label_set[name].colour)
    return Image.fromarray(colour)
