"""Finding the heart and its axes in any scan that covers it.

The network labels slices along a guessed axis, and the line through them is the next guess.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import ndimage

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.breathing import one_bin
from nnunet_ext.imaging.geometry import Grid, bounding_box
from nnunet_ext.imaging.heart_axes import TYPICAL_AXES, axes_along
from nnunet_ext.imaging.labels import LV, MYO, RV
from nnunet_ext.imaging.series import MIN_STACK_SLICES, Scan
from nnunet_ext.inference.model import Model
from nnunet_ext.inference.reading import read_windows
from nnunet_ext.inference.reslicing import Slab
from nnunet_ext.inference.settling import Sketch, settle
from nnunet_ext.inference.shades import Shades
from nnunet_ext.networks.context import windows
from nnunet_ext.networks.preparation import PLANS_KEY

THICKEST_MM = 10.5  # slices further apart cannot be resliced
SHORT_AXIS_DEGREES = 20.0  # a stack this close to the heart's axis is read as it is
USUAL_DEGREES = 30.0  # and so is an oblique one this close to the usual axis, without a search
AS_CLEAR = 0.8  # and any in which the LV shows nearly as clearly as along the axis found
SETTLED_DEGREES, TURNS = 5.0, 4
DRIFT = 0.98  # a turn must pay, since in a round ventricle the line wanders off without end
CONVINCING, BELIEVABLE, CLEARER = 4.0, 2.5, 1.5  # in slices that clearly show a walled LV
USUAL_WAY = 0.03  # decides where the base is in a heart that hardly widens towards it
MARGIN_SLICES = 2.5
COARSENESS = 1.25  # of a first look's pixels
ADULT_VIEW_MM = 140.0  # the least that holds an adult's heart
_OTHER_WAYS = [np.array(way) for way in product((1, 0, -1), repeat=3)][:13]


@dataclass(frozen=True)
class Sighting:
    """What slices along one direction show."""

    axes: np.ndarray  # those that it suggests
    points_mm: np.ndarray  # in the ventricles
    clarity: float
    shades: Shades


def needs_search(grid: Grid, axes: np.ndarray | None) -> bool:
    """Whether to look for the heart's axes before anything else. ``axes`` are the user's."""
    if not grid.is_stack:
        return True
    askew = axes is not None and degrees_off(grid, axes) > SHORT_AXIS_DEGREES
    if askew and not _can_be_resliced(grid):
        raise InputError(
            f"its slices are not along the given axes, and reslicing needs at least "
            f"{2 * MIN_STACK_SLICES}, at most {THICKEST_MM} mm apart. Leave the axes out, or "
            "label it yourself and pass --segmentation."
        )
    return askew


def may_lie_askew(stack: Grid) -> bool:
    """Whether a stack could be resliced, and its header leaves open that it needs to be."""
    unusual = not stack.is_oriented or degrees_off(stack, TYPICAL_AXES) > USUAL_DEGREES
    return unusual and _can_be_resliced(stack)


def _can_be_resliced(stack: Grid) -> bool:
    return stack.spacing_mm.max() <= THICKEST_MM and min(stack.shape) >= 2 * MIN_STACK_SLICES


def degrees_off(stack: Grid, axes: np.ndarray) -> float:
    return _degrees(_normal(stack), axes[0])


def find_axes(model: Model, scan: Scan, *, short_axis: Grid | None = None) -> np.ndarray:
    """The heart's z, y and x directions as rows. A ``short_axis`` cine gives the first."""
    if not model.finds_axes:
        raise InputError("this model cannot find the heart's axes. Use the bundled one.")
    given = None if short_axis is None else _normal(short_axis)
    # Directions have no size, so a child's scan may be shown as large as an adult's.
    grid = scan.grid
    zoom = max(1.0, ADULT_VIEW_MM / float(np.median(grid.spacing_mm * grid.shape)))
    grid = Grid.from_steps(grid.shape, zoom * grid.steps_mm, np.zeros(3))
    return require_heart(sight(model, next(one_bin(scan).images()), grid, given)).axes


def heart_to_reslice(
    model: Model, volume: np.ndarray, grid: Grid, axes: np.ndarray | None
) -> Sighting | None:
    """The heart in one phase, or None for a stack that is best read as it was acquired."""
    heart = sight(model, volume, grid, None if axes is None else axes[0])
    if grid.is_stack and axes is None:
        if heart is None or degrees_off(grid, heart.axes) <= SHORT_AXIS_DEGREES:
            return None
        # Breath-holds shear a stack, which turns the line through its slices.
        own = sight(model, volume, grid, _normal(grid))
        if own and own.clarity >= AS_CLEAR * heart.clarity:
            return None
    heart = require_heart(heart)
    return heart if axes is None else replace(heart, axes=axes)


def require_heart(sighting: Sighting | None) -> Sighting:
    if sighting is None:
        raise InputError(
            "no heart was found along any axis. Check that the scan covers both ventricles, then "
            "give its axes with --short-axis and --four-chamber cines or a --transform, or label "
            "it yourself and pass --segmentation."
        )
    return sighting


def sight(
    model: Model, volume: np.ndarray, grid: Grid, given: np.ndarray | None
) -> Sighting | None:
    """The heart in one phase. ``given`` is its long axis, where that is known."""
    search = _Search(model, volume, grid)
    if given is not None:
        return search.refined(search.first_look(given, 2), given)
    guesses = [_normal(grid)] * grid.is_stack + [TYPICAL_AXES[0]]
    found = _clearest(map(search.refined, _clearest(search.first_look(z, 2) for z in guesses)))
    as_acquired = found and grid.is_stack and degrees_off(grid, found[0].axes) <= SHORT_AXIS_DEGREES
    if not found or found[0].clarity < (BELIEVABLE if as_acquired else CONVINCING):
        others = _clearest(search.first_look(way / np.linalg.norm(way), 3) for way in _OTHER_WAYS)
        usual = found[0].clarity if found else 0
        least = usual + CLEARER * (usual >= BELIEVABLE)  # most hearts do lie the usual way
        found = [
            s for s in _clearest(map(search.refined, others[:2])) if s.clarity > least
        ] or found
    return found[0] if found and found[0].clarity >= BELIEVABLE else None


def _clearest(seen: Iterable[Sighting | None]) -> list[Sighting]:
    return sorted(filter(None, seen), key=lambda each: -each.clarity)


class _Search:
    def __init__(self, model: Model, volume: np.ndarray, grid: Grid) -> None:
        self.model, self.volume, self.grid = model, volume, grid
        self.whole = grid.cropped(bounding_box(volume != 0)).corners_mm()
        few = volume[::2, ::2, ::2]
        self.shades = Shades.of(model, few[few != 0][None] if few.any() else volume)

    def first_look(self, direction: np.ndarray, every: int) -> Sighting | None:
        """At every few slices of the whole scan."""
        slab = Slab.round(self.model, axes_along(direction), self.whole, 0, 1, COARSENESS)
        return _look(slab, self.volume, self.grid, self.shades, every)

    def refined(self, seen: Sighting | None, given: np.ndarray | None = None) -> Sighting | None:
        """The best of a few looks at the heart alone, each along the line that the last found."""
        margin_mm = MARGIN_SLICES * self.model.configuration[PLANS_KEY]["neighbour_mm"]
        tried: list[tuple[float, Sighting]] = []
        while seen and len(tried) < TURNS:
            z = seen.axes[0] if given is None else given
            slab = Slab.round(self.model, axes_along(z), seen.points_mm, margin_mm, 1)
            if (seen := _look(slab, self.volume, self.grid, seen.shades, 1)) is None:
                break
            lean = _degrees(z, seen.axes[0])
            own = replace(seen, axes=axes_along(z * np.sign(z @ seen.axes[0]), seen.axes[2]))
            tried.append((seen.clarity * DRIFT ** len(tried) * np.cos(np.radians(lean)) ** 4, own))
            if given is not None or lean < SETTLED_DEGREES:
                break
        return max(tried, key=lambda each: each[0])[1] if tried else None


def _look(
    slab: Slab, volume: np.ndarray, native: Grid, shades: Shades, every: int
) -> Sighting | None:
    model, stack = slab.model, slab.cutter(native, shades)(volume)
    rows = stack[slab.inner].flatten(1).any(dim=1).nonzero()[::every, 0].cpu().numpy()
    if not len(rows):
        return None
    images = windows(stack, stack.expand(2, -1, -1, -1), 1, rows + slab.inner.start)
    sketch = Sketch.of(model, read_windows(model, images))
    (settled,) = settle(model, [sketch], 1.0, stills=True)
    labels, odds = settled.labels, np.asarray(settled.doubt.presence)[0]
    runs, _ = ndimage.label((labels == LV).any(axis=(1, 2)))
    # What lies past a gap is a vessel or an atrium, and would turn the axis round.
    labels[runs != np.bincount(runs, (labels == LV).sum(axis=(1, 2))).argmax()] = 0
    pool, wall = ((labels == value).sum(axis=(1, 2)) for value in (LV, MYO))
    clear = (
        odds[:, LV - 1]
        * (pool > 0)
        * (1 - 3 * sketch.unsure[:, :MYO].sum(1) / (pool + wall + 1)).clip(0)
    )
    if not (weights := clear * np.sqrt(pool)).any():
        return None

    def points(inside: np.ndarray) -> np.ndarray:
        z, y, x = np.nonzero(inside)
        return slab.grid.to_patient(np.stack([rows[z], y, x], axis=1))

    used = np.flatnonzero(pool)
    middle = np.average(used, weights=np.count_nonzero(labels[used], axis=(1, 2)))
    usual = USUAL_WAY * slab.grid.directions[0] @ TYPICAL_AXES[0]
    widens = (middle - used.mean()) / len(used) + usual
    to_base = _centre_line(labels, rows, weights) @ slab.grid.steps_mm * np.copysign(1, widens)
    left, right = points(labels == LV), points(labels == RV)
    axes = axes_along(to_base, left.mean(axis=0) - right.mean(axis=0) if len(right) else None)
    shades = shades.fitted(model, images[:, 0], labels)
    return Sighting(axes, points(labels > 0)[::7], every * float(clear.sum()), shades)


def _centre_line(labels: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The way through the middle of the LV's sections, in voxels per slice.

    For a long body cut askew, it lies nearer to the true axis than the slices' normal does.
    """
    used = weights > 0
    if np.count_nonzero(used) < 3:
        return np.array([1.0, 0, 0])
    centres = np.array(
        [np.argwhere(np.isin(each, (LV, MYO))).mean(axis=0) for each in labels[used]]
    )
    return np.array([1, *np.polyfit(rows[used], centres, 1, w=np.sqrt(weights[used]))[0]])


def _normal(stack: Grid) -> np.ndarray:
    normal = np.cross(*np.delete(stack.directions, stack.slice_axis, axis=0))
    return normal / np.linalg.norm(normal)


def _degrees(one: np.ndarray, other: np.ndarray) -> float:
    """Between two lines."""
    return float(np.degrees(np.arccos(min(abs(one @ other), 1))))
