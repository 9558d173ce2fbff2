"""One scan's self-contained HTML report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnunet_ext.measures.regional import Regional
from nnunet_ext.measures.volumes import Function
from nnunet_ext.reporting.charts import bullseye, line_chart
from nnunet_ext.reporting.key_figures import key_figures
from nnunet_ext.reporting.pages import write_page
from nnunet_ext.reporting.views import MAX_FRAMES, View, spread

# Title, the value at which the colour is darkest, and decimals.
_BULLSEYES = {
    "wall_thickness_ed_mm": ("Wall thickness at ED (mm)", 16, 1),
    "wall_thickening_percent": ("Wall thickening to ES (%)", 100, 0),
    "peak_circumferential_strain_percent": ("Peak circumferential strain (%)", -30, 0),
    "peak_radial_strain_percent": ("Peak radial strain (%)", 100, 0),
    "peak_longitudinal_strain_percent": ("Peak longitudinal strain (%)", -30, 0),
}


def write_report(
    path: Path,
    metrics: Mapping[str, Any],
    function: Function,
    views: list[View],
    regional: Regional,
    *,
    meshes: list[dict[str, Any]] | None = None,
    identity: Mapping[str, str] | None = None,
) -> None:
    marks = {"ED": function.ed_frame, "ES": function.es_frame}
    phases = {name: frame for name, frame in marks.items() if frame is not None}
    frames = sorted({*spread(0, len(views[0].pixels) - 1, MAX_FRAMES), *phases.values()})
    segments = regional.segments
    write_page(
        path,
        "report.html",
        metrics=metrics,
        figures=key_figures(metrics),
        identity=identity or {},
        volume_chart=line_chart(function.curves_ml, marks),
        strain_chart=line_chart(regional.strain.overall, marks) if regional.strain else None,
        regional=[
            (
                title,
                metrics[key],
                digits,
                bullseye(segments[key], scale) if key in segments else None,
            )
            for key, (title, scale, digits) in _BULLSEYES.items()
            if metrics.get(key) is not None
        ],
        views=views,
        sheets=[
            (view.title, name, frame, view.sheet(frame))
            for view in views
            for name, frame in (phases or {"": 0}).items()
        ],
        player={
            "frames": frames,
            "start": frames.index(function.ed_frame or 0),
            "phases": {frame: name for name, frame in phases.items()},
            "frameTimeMs": (metrics["frame_time_ms"] or 60) * len(views[0].pixels) / len(frames),
            "views": [view.for_player(frames) for view in views],
            "meshes": meshes,
        },
    )
