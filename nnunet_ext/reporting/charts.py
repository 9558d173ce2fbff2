"""The geometry of the report's SVG charts, which are drawn without a plotting library."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 520, 290, 56, 10, 24, 38
_BLUES = np.array([(247, 251, 255), (158, 202, 225), (66, 146, 198), (8, 48, 107)])
_REDS = np.array([(247, 251, 255), (252, 174, 145), (239, 59, 44), (103, 0, 13)])


def _ticks(low: float, high: float, whole: bool = False) -> np.ndarray:
    rough = (high - low or 1) / 6
    power = 10 ** math.floor(math.log10(rough))
    step = max(next(power * m for m in (1, 2, 5, 10) if power * m >= rough), whole)
    return np.arange(math.floor(low / step), math.ceil(high / step) + 1) * step


def line_chart(
    curves: Mapping[str, np.ndarray],
    marks: Mapping[str, int | None],
    *,
    frame_time_ms: float | None = None,
    joined: bool = True,
) -> dict[str, Any] | None:
    """Points over frames, ``joined`` unless one is NaN; ``marks`` name frames such as ED."""
    values = np.array(list(curves.values()))
    if not np.isfinite(values).any():
        return None
    last, step = max(values.shape[1] - 1, 1), frame_time_ms or 1
    levels = _ticks(min(np.nanmin(values), 0), max(np.nanmax(values), 0))
    levels = levels if len(levels) > 1 else np.array([0, 1])
    times = _ticks(0, last * step, whole=not frame_time_ms)

    def x(frame: float) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * frame / last, 1)

    def y(value: float) -> float:
        return round(float(np.interp(value, levels[[0, -1]], (HEIGHT - BOTTOM, TOP))), 1)

    lines = {}
    for name, curve in curves.items():
        shown = np.flatnonzero(np.isfinite(curve)).tolist()
        path = " ".join(f"{'L' if t - 1 in shown else 'M'}{x(t)} {y(curve[t])}" for t in shown)
        lines[name] = {"path": path * joined, "points": [(x(t), y(curve[t])) for t in shown]}
    return {
        "size": (WIDTH, HEIGHT),
        "area": (LEFT, TOP, WIDTH - RIGHT, HEIGHT - BOTTOM),
        "lines": {name: line for name, line in lines.items() if line["points"]},
        "x_ticks": [(x(t / step), f"{t:g}") for t in times if t <= last * step],
        "x_title": "Time (ms)" if frame_time_ms else "Frame",
        "y_ticks": [(y(level), f"{level:g}") for level in levels.tolist()],
        "marks": [(x(frame), name) for name, frame in marks.items() if frame is not None],
    }


def _colour(share: float) -> str:
    """Blue from 0 to 1 in the expected direction, red against it."""
    scale = _BLUES if share >= 0 else _REDS
    channels = (np.interp(abs(share), np.linspace(0, 1, len(scale)), each) for each in scale.T)
    return "rgb({:.0f},{:.0f},{:.0f})".format(*channels)


def colour_bar(full_scale: float, *, signed: bool) -> dict[str, Any]:
    """The key to a ``bullseye``, from the lowest value on the left."""
    shares = np.linspace(-1 if signed else 0, 1, 13)[:: 1 if full_scale > 0 else -1]
    return {
        "colours": ",".join(map(_colour, shares)),
        "ticks": [f"{full_scale * share:z.3g}" for share in shares[::6]],
    }


def bullseye(values: np.ndarray, full_scale: float) -> list[dict[str, Any]]:
    """The 16 AHA segments seen from the apex: anterior at the top, the septum on the left."""
    segments = []
    for index, value in enumerate(values):
        ring, place = divmod(index, 6)
        span = 2 * math.pi / (4 if ring == 2 else 6)
        outer, inner = 98 - 28 * ring, 70 - 28 * ring

        def point(radius: float, turn: float, place: int = place, span: float = span) -> str:
            angle = (place + turn) * span
            return f"{-radius * math.sin(angle):.1f} {-radius * math.cos(angle):.1f}"

        share = float(value / full_scale)
        segments.append(
            {
                "path": f"M{point(outer, -0.5)}A{outer} {outer} 0 0 0 {point(outer, 0.5)}"
                f"L{point(inner, 0.5)}A{inner} {inner} 0 0 1 {point(inner, -0.5)}Z",
                "centre": point((outer + inner) / 2, 0),
                "value": value,
                "fill": "#ddd" if math.isnan(value) else _colour(share),
                "ink": "#fff" if abs(share) > 0.55 else "#111",
            }
        )
    return segments
