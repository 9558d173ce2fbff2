"""Labels for every frame of a scan, with whichever kind of model."""

from collections.abc import Callable, Iterator

import numpy as np

from nnunet_ext.imaging.components import keep_largest
from nnunet_ext.imaging.geometry import Grid, bounding_box
from nnunet_ext.imaging.labels import LV, MYO, RV
from nnunet_ext.imaging.reorientation import TYPICAL_AXES, Reorientation, axes_from_labels
from nnunet_ext.imaging.series import Scan, Segmentation
from nnunet_ext.inference.cine import segment_cine
from nnunet_ext.inference.model import Model
from nnunet_ext.inference.regions import Prediction
from nnunet_ext.inference.volumes import VolumeSegmenter

ALIGNED_DEGREES = 5.0  # a scan this close to the heart's axes is not resampled

Advance = Callable[[float], None]  # told each share of the scan as it is done


def segment_frames(
    model: Model,
    scan: Scan,
    respiratory_bin: int = 0,
    *,
    axes: np.ndarray | None = None,
    advance: Advance = lambda share: None,
) -> Iterator[Prediction]:
    """Each frame's labels on the scan's grid. ``axes`` are the heart's, where they are known."""
    if model.is_ofnet:
        series = scan.load(respiratory_bin).standard()
        back = scan.grid.standard_order().inverse()
        for each in segment_cine(model, series, advance):
            yield Prediction(back.apply(each.labels), each.doubt)
        return
    segmenter: Callable[[np.ndarray], Prediction] | None = None
    for volume in scan.images(respiratory_bin):
        if segmenter is None and model.wants_reoriented and not _aligned(axes, scan.grid):
            turn = _first_pass(model, volume, scan.grid, axes)
            segmenter = None if _aligned(turn.axes, scan.grid) else _Reoriented(model, turn)
        segmenter = segmenter or VolumeSegmenter(model, scan.grid)
        yield segmenter(volume)
        advance(1 / scan.frames)


def segment(
    model: Model,
    scan: Scan,
    respiratory_bin: int = 0,
    *,
    axes: np.ndarray | None = None,
    advance: Advance = lambda share: None,
) -> tuple[Segmentation, float]:
    """All frames' labels, and the mean share of their voxels of which the model was unsure."""
    labels, doubts = np.zeros((scan.frames, *scan.grid.shape), dtype=np.uint8), []
    for frame, each in enumerate(
        segment_frames(model, scan, respiratory_bin, axes=axes, advance=advance)
    ):
        if each.labels.any():  # pages that are never written take no memory
            box = bounding_box(each.labels)
            labels[frame][box] = each.labels[box]
            doubts.append(each.doubt)
    return Segmentation(labels, scan.grid, scan.acquisition.frame_time_ms), float(
        np.mean(doubts or 0)
    )


def _aligned(axes: np.ndarray | None, grid: Grid) -> bool:
    return axes is not None and bool(
        ((axes * grid.directions).sum(axis=1) > np.cos(np.radians(ALIGNED_DEGREES))).all()
    )


class _Reoriented:
    """Segments along the heart's axes, and brings the labels back to the scan's own grid."""

    def __init__(self, model: Model, turn: Reorientation) -> None:
        self.turn, self.segmenter = turn, VolumeSegmenter(model, turn.reoriented)

    def __call__(self, volume: np.ndarray) -> Prediction:
        from nnunet_ext.imaging.resampling import resample_image, resample_labels

        native, reoriented = self.turn.native, self.turn.reoriented
        prediction = self.segmenter(resample_image(volume, native, reoriented))
        labels = resample_labels(prediction.labels, reoriented, native)
        return Prediction(keep_largest(labels), prediction.doubt)


def _first_pass(
    model: Model, volume: np.ndarray, grid: Grid, axes: np.ndarray | None
) -> Reorientation:
    """Where the heart lies and, unless ``axes`` say so, how it is turned."""

    def attempt(turn: Reorientation) -> tuple[Reorientation, Prediction]:
        return turn, _Reoriented(model, turn)(volume)

    def found(prediction: Prediction) -> bool:
        return all((prediction.labels == label).any() for label in (LV, MYO, RV))

    # The file's own axes are worth a try where it was reoriented by a tool that hides the turn.
    guesses = [TYPICAL_AXES, grid.directions] if axes is None else [axes]
    attempts = [attempt(Reorientation.along(guess, grid, cube=True)) for guess in guesses]
    turn, best = min(attempts, key=lambda each: (not found(each[1]), each[1].doubt))
    if not found(best):
        return turn
    if axes is None:  # once more, since a heart seen askew gives axes that are still askew
        _, again = attempt(
            Reorientation.along(axes_from_labels(best.labels, grid), grid, best.labels)
        )
        best = again if found(again) else best
        axes = axes_from_labels(best.labels, grid)
    return Reorientation.along(axes, grid, best.labels)
