"""The beating heart as VTK surfaces for ParaView and 3D Slicer, and as data for the report."""

from pathlib import Path
from typing import Any

import numpy as np

from nnunet_ext.imaging.geometry import LPS_TO_RAS
from nnunet_ext.imaging.labels import STRUCTURES
from nnunet_ext.imaging.series import Segmentation
from nnunet_ext.reporting.pages import array_base64, write_page
from nnunet_ext.reporting.surfaces import surface_of

PREVIEW_STEP_MM = 4.5
PREVIEW_UNITS_PER_MM = 50


def _vtk_binary(array: np.ndarray, dtype: str) -> str:
    content = np.ascontiguousarray(array, dtype).ravel().view("u1")
    return array_base64(np.concatenate([np.array([content.size], "<u4").view("u1"), content]), "u1")


def write_meshes(folder: Path, segmentation: Segmentation) -> None:
    """``STRUCTURE_FRAME.vtp`` in LPS millimetres, and ``heart.pvd``, which plays them in order."""
    labels, entries = segmentation.standard(), []
    for frame, volume in enumerate(labels.labels):
        for name, label in STRUCTURES.items():
            if (surface := surface_of(volume, label, labels.grid)) is None:
                continue
            file = f"{name}_{frame:03d}.vtp"
            write_page(
                folder / file,
                "surface.vtp",
                counts=(len(surface.vertices_mm), len(surface.triangles)),
                points=_vtk_binary(surface.vertices_mm @ LPS_TO_RAS[:3, :3], "<f4"),
                triangles=_vtk_binary(surface.triangles, "<i4"),
                offsets=_vtk_binary(3 * np.arange(1, len(surface.triangles) + 1), "<i4"),
            )
            entries.append(
                {
                    "time": frame * (labels.frame_time_ms or 1),
                    "part": label - 1,
                    "name": name,
                    "file": file,
                }
            )
    write_page(folder / "heart.pvd", "series.pvd", entries=entries)


def mesh_preview(segmentation: Segmentation) -> list[dict[str, Any]]:
    """Coarse surfaces of each frame, centred, packed for the report's 3D view."""
    labels = segmentation.standard()
    centre = labels.grid.to_patient(np.argwhere(labels.labels.any(axis=0)).mean(axis=0))
    return [
        {
            name: {
                "vertices": array_base64(
                    PREVIEW_UNITS_PER_MM * (surface.vertices_mm - centre), "<i2"
                ),
                "triangles": array_base64(surface.triangles, "<u2"),
            }
            for name, label in STRUCTURES.items()
            if (surface := surface_of(volume, label, labels.grid, step_mm=PREVIEW_STEP_MM))
        }
        for volume in labels.labels
    ]
