"""ACDC's stacks, continued past the apex and the base as most scanners' protocols are."""

import numpy as np
from scipy import ndimage
from whole_hearts import IGNORE, PIXEL_MM, SLICE_MM, noise

from nnunet_ext.imaging.labels import LV, MYO, RV

EXTRA_MM = 30


def lengthened(images, labels, spacing_mm, donor, rng):
    """Base-last (frame, z, y, x) images and labels, with a whole heart's atria above them."""
    count = round(EXTRA_MM / spacing_mm[0])
    seed = rng.integers(2**32)
    frames = []
    for frame, (image, drawn) in enumerate(zip(images, labels, strict=True)):
        rng = np.random.default_rng(seed)  # the same chest in each frame
        below, tips = _past_apex(image[0], labels[0], spacing_mm, count, rng)
        atria = [each[min(frame, len(each) - 1)] for each in donor]
        above = _past_base(image, drawn, labels[0], spacing_mm, count, atria, rng)
        parts = [tips * drawn[0].any(), drawn, np.zeros(above.shape, np.uint8)]
        frames.append((np.concatenate([below, image, above]), np.concatenate(parts)))
    return [np.stack(each) for each in zip(*frames, strict=True)]


def _drifting(shape, count, spacing_mm, rng):
    """Pixel positions that wander further with each new slice."""
    away = np.arange(1, count + 1)[:, None, None] * spacing_mm[0] / 5 / spacing_mm[1]
    drift = [away * noise((count, *shape), 50, rng, spacing_mm) for _ in range(2)]
    return np.indices(shape)[:, None] + np.stack(drift)


def _past_apex(image, at_ed, spacing_mm, count, rng):
    """The last slice with its heart drawn in to a point, and where a tip may be left of it."""
    last = at_ed[np.flatnonzero((at_ed == MYO).any(axis=(1, 2)))[0]]
    centre = np.argwhere(np.isin(last, (LV, MYO))).mean(axis=0)
    radius = np.linalg.norm(np.argwhere(last > 0) - centre, axis=1).max()
    points = _drifting(image.shape, count, spacing_mm, rng)
    offsets = points - centre[:, None, None, None]
    reach = np.linalg.norm(offsets, axis=0) + 1e-3
    removed = radius * rng.uniform(0.75, 1.15) + np.arange(count)[:, None, None] * spacing_mm[0] / 2
    source = np.hypot(reach, removed * np.exp(-((reach / (4 * radius + 30)) ** 2)))
    points = centre[:, None, None, None] + offsets * source / reach
    slices = ndimage.map_coordinates(image, points, order=3)
    soft = np.exp(-((reach / (0.5 * radius)) ** 2))  # hides the rays round the point
    slices += soft * (ndimage.gaussian_filter(slices, (0, 2.5, 2.5)) - slices)
    tips = ndimage.map_coordinates(last, points, order=0) > 0
    return slices[::-1].clip(0), tips[::-1].astype(np.uint8) * IGNORE


def _past_base(image, drawn, at_ed, spacing_mm, count, donor, rng):
    """The first slice's chest, with the donor's atria and vessels in place of the ventricles."""
    stack, donor_labels = donor
    top = np.flatnonzero(np.isin(drawn, (LV, RV)).any(axis=(1, 2)))[-1]
    basal = at_ed[len(at_ed) * 2 // 3 :]
    left, right = (np.argwhere(at_ed == value).mean(axis=0)[1:] for value in (LV, RV))
    x = (left - right) / np.linalg.norm(left - right)
    left = np.argwhere(basal == LV).mean(axis=0)[1:]
    points = _drifting(image.shape[1:], count, spacing_mm, rng)
    chest = ndimage.map_coordinates(image[-1], points, order=3)
    heart = ndimage.distance_transform_edt(~basal.any(axis=0), spacing_mm[1:])
    cover = np.clip((rng.uniform(14, 26) - heart) / 10, 0, 1)
    offsets = (np.indices(image.shape[1:]) - left[:, None, None]) * spacing_mm[1] / PIXEL_MM
    turn = np.array([[x[1], -x[0]], x]) * rng.uniform(0.9, 1.1)
    in_plane = np.tensordot(turn, offsets, 1) + np.shape(stack)[1] / 2
    valve = np.flatnonzero(
        np.isin(donor_labels, (LV, IGNORE)).any(axis=(1, 2)) & (donor_labels == LV).any(axis=(1, 2))
    )[-1]
    heights = (len(image) - 1 - top + np.arange(count)) * spacing_mm[0] + rng.uniform(12, 20)
    atria = np.stack(
        [
            ndimage.map_coordinates(
                stack[min(valve + round(h / SLICE_MM), len(stack) - 1)], in_plane, order=3
            )
            for h in heights
        ]
    )
    gain = np.median(image[drawn == LV]) / np.median(stack[donor_labels == LV])
    cover = cover * (atria != 0)
    return (chest * (1 - cover) + gain * atria * cover).clip(0)
