"""Short-axis stacks of whole hearts, with the atria and vessels that ACDC's stacks stop short of.

A stack is (frame, z, y, x) on STEPS_MM, with z towards the base, x from the RV to the LV, and the
LV's long axis through the middle of each slice. Its labels follow ACDC's convention: the
ventricles end at the mitral plane.
"""

import nibabel as nib
import numpy as np
from scipy import ndimage

from nnunet_ext.imaging.labels import LV, MYO, RV, VENTRICLES

IGNORE = VENTRICLES.ignore
PIXEL_MM, FINE_MM, SLICE_MM = 1.5, 2.0, 4.0
STEPS_MM = np.array([SLICE_MM, PIXEL_MM, PIXEL_MM])
FINE_STEPS_MM = np.array([FINE_MM, PIXEL_MM, PIXEL_MM])
SIDE, MARGIN, SHIFT = 128, 32, 12  # the painted square, what surrounds it, and its shift to the RV
HEIGHTS_MM = np.arange(-116, 52, FINE_MM)  # above the mitral plane
H_LV, H_RV, H_LA, H_RA = 1, 2, 3, 4  # HVSMR's values; the vessels follow
HEIGHT = HEIGHTS_MM[:, None, None]


def noise(shape, size_mm, rng, steps_mm=FINE_STEPS_MM):
    """Smooth noise of unit size, with features of about size_mm."""
    field = rng.standard_normal(np.ceil(np.multiply(shape, steps_mm) / size_mm).astype(int) + 2)
    for axis, size in enumerate(shape):
        knots = field.shape[axis]
        matrix = ndimage.zoom(np.eye(knots), (size / knots, 1), order=3, mode="nearest")
        field = np.moveaxis(np.tensordot(matrix, field, (1, axis)), 0, axis)
    return (field / field.std()).astype(np.float32)


def distance_mm(mask):
    """Signed: negative inside."""
    outside, inside = (ndimage.distance_transform_edt(m, FINE_STEPS_MM) for m in (~mask, mask))
    return ndimage.gaussian_filter((outside - inside).astype(np.float32), 0.8)


def hvsmr_frame(file):
    """An HVSMR label map, its mitral centre and axes in millimetres, and the LV's length."""
    image = nib.load(file)
    labels, spacing = np.asarray(image.dataobj).astype(np.uint8), np.array(image.header.get_zooms())
    few, step = labels[::2, ::2, ::2], 2 * spacing
    if min((few == H_LV).sum(), (few == H_RV).sum()) < 0.2 * np.isin(few, (H_LV, H_RV)).sum():
        return None
    for atria in ((H_LA,), (H_LA, H_RA)):
        valve = (few == H_LV) & ndimage.binary_dilation(np.isin(few, atria), iterations=2)
        if valve.sum() > 20:
            break
    else:
        return None
    pool, right = (np.argwhere(few == value) * step for value in (H_LV, H_RV))
    mitral = (np.argwhere(valve) * step).mean(axis=0)
    reach = np.linalg.norm(pool - mitral, axis=1)
    z = mitral - pool[reach > np.percentile(reach, 97)].mean(axis=0)
    z /= np.linalg.norm(z)
    x = pool.mean(axis=0) - right.mean(axis=0)
    x -= (x @ z) * z
    x /= np.linalg.norm(x)
    return labels, spacing, mitral, np.array([z, np.cross(z, x), x]), reach.max()


def turned(volume, frame, scale, order):
    """On the fine grid, enlarged by scale along z, y and x."""
    _, spacing, mitral, axes, _ = frame
    matrix = (axes * (FINE_STEPS_MM / scale)[:, None] / spacing).T
    corner = np.array([HEIGHTS_MM[0], -PIXEL_MM * SIDE / 2, -PIXEL_MM * (SIDE / 2 + SHIFT)])
    offset = (mitral + corner / scale @ axes) / spacing
    return ndimage.affine_transform(
        volume, matrix, offset, (len(HEIGHTS_MM), SIDE, SIDE), order=order
    )


def conventional(pool, wall, right, height):
    """Labels that end at the mitral plane, and leave its last millimetres to ACDC's experts."""
    labels = np.select([pool, wall, right], [LV, MYO, RV]).astype(np.uint8)
    low, high = np.where(labels == RV, -18, -8), np.where(labels == RV, 4, 0)
    return np.where(height > high, 0, np.where((height > low) & (labels > 0), IGNORE, labels))


def widened(stack):
    return np.pad(stack, ((0, 0), (MARGIN, MARGIN), (MARGIN - SHIFT, MARGIN + SHIFT)))


def sliced(images, labels, rng):
    """From the fine grid to slices of 3 to 8 mm."""
    images = ndimage.gaussian_filter(images, (0, rng.uniform(0.4, 1.3), 0, 0))
    step = round(SLICE_MM / FINE_MM)
    return images[:, ::step].astype(np.float32), labels[:, ::step].astype(np.uint8)


def real(image_file, label_file, rng):
    """An infant's scan at an adult's size. HVSMR has no myocardium, so the wall is left open."""
    if (frame := hvsmr_frame(label_file)) is None:
        return None
    scale = np.full(3, rng.uniform(72, 84) / frame[-1])
    parts = turned(frame[0], frame, scale, 0)
    image = turned(np.asarray(nib.load(image_file).dataobj, np.float32), frame, scale, 3).clip(0)
    left, right = (distance_mm(parts == value) for value in (H_LV, H_RV))
    labels = conventional(left < 0, (left < 4) & (parts == 0), right < 0, HEIGHT)
    near = ((left < 14) | (right < 4)) & (parts <= H_RV) & (HEIGHT < 2) & (image > 0)
    labels[near & (labels == 0)] = IGNORE
    return sliced(widened(image / np.percentile(image, 99.5))[None], widened(labels)[None], rng)


def painted(label_file, surroundings, rng):
    """ED and ES of a heart painted from an HVSMR label map into a real chest."""
    if (frame := hvsmr_frame(label_file)) is None:
        return None
    length = rng.uniform(72, 96)
    scale = length / frame[-1] * np.array([1, *[rng.uniform(0.9, 1.2)] * 2])
    parts = turned(frame[0], frame, scale, 0)
    shape = parts.shape
    cavity, right_cavity = (_with_ridges(parts, value) for value in (H_LV, H_RV))
    left, right, others = map(distance_mm, (cavity, right_cavity, parts > H_RV))
    to_base = np.clip(-HEIGHT / 14, 0, 1)
    to_apex = np.clip((HEIGHT + length + 8) / 30, 0.55, 1)
    wall_mm = rng.uniform(5.5, 11) * (1 + 0.12 * noise(shape, 40, rng)) * to_apex
    wall_mm = 2 + (wall_mm - 2) * np.sqrt(to_base)
    fat_mm = rng.uniform(-1, 7) + 3 * noise(shape, 25, rng) + 4 * np.exp(-((HEIGHT / 12) ** 2))
    fibres = noise(shape, rng.uniform(3, 5), rng)
    chest, chest_fat = _chest(surroundings, length, rng)
    shades = _shades(rng)
    papillary = _papillary(cavity, length, rng)
    valves = rng.uniform(0, 0.6) * np.exp(-((np.minimum(left, right) ** 2 + others**2) / 3))
    blood_shade = shades["blood"] * (1 + 0.07 * noise(shape, 18, rng)) * (1 - valves)
    images, labels = [], []
    for squeeze in (0.0, rng.uniform(0.3, 1.25)):
        inward = squeeze * to_base * to_apex
        pool = np.maximum(left + 8 * inward, np.minimum(2.5 - others, left))
        outer = left - wall_mm + 2.5 * inward
        rv_pool = np.maximum(right + 4.5 * inward * (left > wall_mm + 3), 0.5 - outer)
        atria = others - 1.5 * squeeze
        hull = np.minimum.reduce([outer, right - 2.5 + 3.5 * inward, atria - 1.5])
        muscle = shades["muscle"] * (1 + 0.06 * fibres)
        heart = _over(muscle, blood_shade * shades["right"], rv_pool)
        heart = _over(heart, blood_shade, np.minimum(pool, atria))
        ridges = np.minimum(np.maximum(pool, -pool - 4), np.maximum(rv_pool, -rv_pool - 7))
        ridges = np.maximum(ridges, 2 * (1.3 + HEIGHT / length - fibres))
        heart = _over(heart, muscle, np.minimum(ridges, np.maximum(papillary - 2 * squeeze, pool)))
        edge = 1 - shades["edge"] * np.exp(-((hull / 1.1) ** 2)) * (fat_mm > 0)
        heart = _over(shades["fat"] * chest_fat, heart, hull) * edge
        cover = np.clip(0.5 - (hull - fat_mm.clip(0)) / 2, 0, 1)
        drawn = conventional(pool < 0, (outer < 0) & (atria > 0), rv_pool < 0, HEIGHT)
        # The valve plane descends towards the apex, which stays.
        sink = 13 * squeeze * np.interp(HEIGHTS_MM, [-length, -13 * squeeze, 60], [0, 1, 0])
        source = (
            np.clip(np.arange(len(sink)) + sink / FINE_MM, 0, len(sink) - 1).round().astype(int)
        )
        heart, cover, drawn = (widened(each[source]) for each in (heart, cover, drawn))
        image = ndimage.gaussian_filter(heart * cover + chest * (1 - cover), (0, 0.55, 0.55))
        images.append(np.abs(image + shades["noise"] * rng.standard_normal(image.shape)))
        labels.append(drawn)
    return sliced(np.stack(images), np.stack(labels), rng)


def _with_ridges(parts, value):
    """A pool with the muscle bundles that HVSMR leaves out and ACDC counts as blood."""
    blood = parts == value
    closed = distance_mm(distance_mm(blood) < 6) < -6
    smooth = ndimage.gaussian_filter((blood | closed).astype(np.float32), 1.5) > 0.5
    return smooth & (blood | (parts == 0))


def _over(below, above, distance):
    share = np.clip(0.5 - distance / PIXEL_MM, 0, 1)
    return below * (1 - share) + above * share


def _shades(rng):
    enhanced = rng.random() < 0.35  # gradient echo after a contrast agent, or else bSSFP
    blood = rng.uniform(0.7, 1.05)
    return {
        "blood": blood,
        "right": rng.uniform(0.85, 1.1),
        "muscle": blood * (rng.uniform(0.35, 0.6) if enhanced else rng.uniform(0.17, 0.36)),
        "fat": rng.uniform(0.15, 0.9) if enhanced else rng.uniform(0.5, 1.15),
        "edge": rng.uniform(0, 0.8),
        "noise": rng.uniform(0.01, 0.045),
    }


def _papillary(cavity, length, rng):
    """The distance from two tapering muscles on the free wall."""
    y, x = (
        np.indices(cavity.shape[1:]) - np.reshape([SIDE / 2, SIDE / 2 + SHIFT], (2, 1, 1))
    ) * PIXEL_MM
    radius = np.sqrt(cavity.sum(axis=(1, 2), keepdims=True) / np.pi) * PIXEL_MM * 0.62
    width = rng.uniform(3, 5.5) - 40 * (HEIGHT / length + 0.52) ** 2
    angles = np.radians(rng.normal([-50, 65], 12))
    return (
        np.minimum(*(np.hypot(y - radius * np.sin(a), x - radius * np.cos(a)) for a in angles))
        - width
    )


def centred(stack, labels, pixel_mm, side):
    """A base-last stack on this module's pixels and directions."""
    left, right = (np.argwhere(labels == value).mean(axis=0)[1:] for value in (LV, RV))
    x = (left - right) / np.linalg.norm(left - right)
    matrix = np.array([[x[1], x[0]], [-x[0], x[1]]]) * PIXEL_MM / pixel_mm
    offset = left - matrix @ [side / 2, side / 2]
    return np.stack(
        [ndimage.affine_transform(s, matrix, offset, (side, side), order=1) for s in stack]
    )


def _chest(surroundings, length, rng):
    """A real stack drawn out over all heights, its heart replaced by lung, fat and liver."""
    image, labels, pixel_mm = surroundings
    side = SIDE + 2 * MARGIN
    gone = ndimage.binary_dilation(labels > 0, np.ones((3, 3, 3)))
    gone = ndimage.binary_dilation(gone, np.ones((1, 3, 3)), iterations=round(7 / pixel_mm))
    image, gone = (
        centred(each.astype(np.float32), labels, pixel_mm, side) for each in (image, gone)
    )
    last = len(image) - 1
    position = (1 + HEIGHTS_MM / length) * last
    position = np.abs(position) if rng.random() < 0.5 else position.clip(0)
    shape = (len(HEIGHTS_MM), side, side)
    beyond = 2 + np.abs(HEIGHT + length / 2).clip(length / 2) / 6 - length / 12
    _, y, x = np.indices(shape, np.float32)
    points = [np.broadcast_to(position[:, None, None], shape)]
    points += [each + beyond * noise(shape, 45, rng) for each in (y, x)]
    image, gone = (
        ndimage.map_coordinates(e, points, order=1, mode="nearest") for e in (image, gone)
    )
    tissue = noise(shape, rng.uniform(25, 50), rng) + 0.15 * noise(shape, 8, rng)
    shades = [
        0.04,
        0.04,
        *np.repeat(rng.permutation([rng.uniform(0.2, 0.45), rng.uniform(0.3, 1)]), 2),
    ]
    filling = np.interp(tissue, [-9, -0.2, -0.1, 0.7, 0.8, 9], shades)
    filling = np.maximum(filling, 0.8 * np.clip(noise(shape, 6, rng) - 2.1, 0, 1))  # small vessels
    gone = ndimage.gaussian_filter(gone, 1.5)
    return image * (1 - gone) + filling * gone, 1 + 0.1 * noise(
        (len(HEIGHTS_MM), SIDE, SIDE), 7, rng
    )
