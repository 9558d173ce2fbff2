"""Lagrangian strain of the LV wall, ``(L - L0) / L0`` from end-diastole.

Points on the mid-wall follow the registered images round the cycle. What is left when they should
be back is drift, and is removed evenly. Across the wall, where images show little, each point is
put back between that frame's own contours. Along the axis they show less still, so the shortening
comes from the labels' base and apex, and longitudinal strain is global only.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from nnunet_ext.errors import InputError
from nnunet_ext.measures.volumes import MIN_RATE_FRAMES
from nnunet_ext.measures.wall import ANGLES, RAYS, ShortAxis, Wall, by_segment
from nnunet_ext.motion.registration import Registrar
from nnunet_ext.motion.tasks import across_phases

HARMONICS = 6  # kept round each ring; more would count the pixels' steps as length
RING_DISTANCE_MM = 6.0  # in an isotropic volume


@dataclass(frozen=True)
class Strain:
    """Curves in percent by direction: ``(frame,)`` globally, ``(frame, 16)`` by segment."""

    overall: dict[str, np.ndarray]
    segmental: dict[str, np.ndarray]


def peak(curves: np.ndarray, direction: str) -> np.ndarray:
    """The extreme along the first axis: thickening for radial strain, else shortening."""
    return curves.max(axis=0) if direction == "radial" else curves.min(axis=0)


def measure_strain(view: ShortAxis) -> Strain:
    frames, grid, ed = len(view.labels), view.grid, view.ed_frame
    walls = [Wall(labels, grid) for labels in view.labels]
    if frames < MIN_RATE_FRAMES or not all(wall.slices.size for wall in walls):
        raise InputError(
            f"strain needs labels in every frame of a cycle of {MIN_RATE_FRAMES} or more."
        )
    rings = walls[ed].rings()
    if grid.is_stack:  # a slice that the wall leaves during the cycle shows no strain
        rings = np.array(sorted(set(rings).intersection(*(wall.rings() for wall in walls))))
    else:
        rings = rings[:: -max(1, round(RING_DISTANCE_MM / grid.spacing_mm[0]))][::-1]
    if len(rings) < (1 if grid.is_stack else 3):
        raise InputError("strain needs slices in which the wall is a closed ring in every frame.")

    levels, angle = np.broadcast_arrays(rings[:, None].astype(float), ANGLES)
    inner, outer = map(_smoothed, walls[ed].radii_mm(levels, angle))
    middle = (inner + outer) / 2
    # The mid-wall keeps its share of the wall's area, and so moves outwards as the wall thickens.
    share = (middle**2 - inner**2) / (outer**2 - inner**2)
    tracks = _track(view, _position(walls[ed], levels, angle, middle), rings)

    points, thickness = [], []
    for wall, track in zip(walls, tracks, strict=True):
        z = levels if grid.is_stack else _shortened(levels, walls[ed], wall)
        y, x = np.moveaxis((track[..., 1:] - wall.centre(z)) * grid.spacing_mm[1:], -1, 0)
        angle = ANGLES + _smoothed(np.angle((x + 1j * y) * np.exp(-1j * ANGLES)))
        inner, outer = map(_smoothed, wall.radii_mm(z, angle))
        radius = np.sqrt(inner**2 + share * (outer**2 - inner**2))
        points.append(_position(wall, z, angle, radius) * grid.spacing_mm)
        thickness.append(_smoothed(wall.thickness_mm(z, angle)))

    mm = np.array(points)
    lengths = {
        "circumferential": np.linalg.norm(np.roll(mm, 1, 2) - np.roll(mm, -1, 2), axis=-1),
        "radial": np.array(thickness),
    }
    if not grid.is_stack:
        lengths["longitudinal"] = np.linalg.norm(np.gradient(mm, axis=1), axis=-1)
    segments = view.segments(walls[ed].height(rings[:, None]), ANGLES)
    overall, segmental = {}, {}
    for direction, length in lengths.items():
        length = np.where(np.isfinite(length).all(axis=0), length, np.nan)
        # Each point stands for a piece of wall in proportion to its ring's size.
        weight = np.where(np.isfinite(length[ed]), lengths["circumferential"][ed], 0)
        strain = 100 * (length / length[ed] - 1)
        overall[direction] = np.nansum(strain * weight, axis=(1, 2)) / weight.sum()
        segmental[direction] = by_segment(strain, segments) * (
            np.nan if view.remark or direction == "longitudinal" else 1
        )
    return Strain(overall, segmental)


def _smoothed(values: np.ndarray) -> np.ndarray:
    """``(ring, ray)`` values with gaps bridged and only the first harmonics kept."""
    filled = [
        np.interp(ANGLES, ANGLES[ok], ring[ok], period=2 * np.pi) if ok.any() else ring
        for ring, ok in zip(values, np.isfinite(values), strict=True)
    ]
    return np.fft.irfft(np.fft.rfft(filled)[:, : HARMONICS + 1], RAYS)


def _position(wall: Wall, z: np.ndarray, angle: np.ndarray, radius_mm: np.ndarray) -> np.ndarray:
    offset = radius_mm[..., None] * np.stack([np.sin(angle), np.cos(angle)], axis=-1)
    return np.concatenate(
        [z[..., None], wall.centre(z) + offset / wall.grid.spacing_mm[1:]], axis=-1
    )


def _shortened(rings: np.ndarray, at_ed: Wall, now: Wall) -> np.ndarray:
    """Where the rings of ED lie now, if the wall shortens evenly between its apex and its base."""
    (apex, base), (new_apex, new_base) = at_ed.extent, now.extent
    return new_apex + (rings - apex) * (new_base - new_apex) / (base - apex)


def _track(view: ShortAxis, seeds: np.ndarray, rings: np.ndarray) -> np.ndarray:
    """``(ring, ray, 3)`` voxel positions at ED, in every frame."""
    spacing_mm = view.grid.spacing_mm.tolist()
    if not view.grid.is_stack:
        return _follow(view.pixels, spacing_mm, seeds, view.ed_frame)
    tracks = np.repeat(seeds[None], len(view.pixels), axis=0)
    for ring, z in enumerate(rings):
        tracks[:, ring, :, 1:] = _follow(
            view.pixels[:, z], spacing_mm[1:], seeds[ring, :, 1:], view.ed_frame
        )
    return tracks


def _follow(
    images: np.ndarray, spacing_mm: list[float], seeds: np.ndarray, start: int
) -> np.ndarray:
    frames = len(images)
    task = across_phases(len(spacing_mm))
    fields = Registrar("fast", "cpu").start(images, spacing_mm, list(range(frames)), task)
    to_next = fields()[0].numpy()
    scale = np.divide(to_next.shape[2:], images.shape[1:])
    path = [seeds]
    for step in range(frames):
        where = np.moveaxis((path[-1] + 0.5) * scale - 0.5, -1, 0)
        moves = [
            ndimage.map_coordinates(c, where, order=1, mode="nearest")
            for c in to_next[(start + step) % frames]
        ]
        path.append(path[-1] + np.stack(moves, axis=-1) / scale)
    drift = path.pop() - seeds
    return np.roll([each - drift * step / frames for step, each in enumerate(path)], start, axis=0)
