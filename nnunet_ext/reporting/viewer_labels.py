"""The structures' names and colours, in the formats of ITK-SNAP and 3D Slicer."""

from pathlib import Path

from PIL import ImageColor

from nnunet_ext.imaging.labels import COLOURS, STRUCTURES, TITLES


def write_viewer_labels(folder: Path) -> None:
    snap, slicer = ['0 0 0 0 0 0 0 "Clear Label"'], ["0 Background 0 0 0 0"]
    for name, label in STRUCTURES.items():
        colour = " ".join(map(str, ImageColor.getrgb(COLOURS[name])))
        snap.append(f'{label} {colour} 1 1 1 "{TITLES[name]}"')
        slicer.append(f"{label} {TITLES[name].replace(' ', '_')} {colour} 255")
    for file, lines in (("labels_itksnap.txt", snap), ("labels_slicer.ctbl", slicer)):
        (folder / file).write_text("\n".join(lines) + "\n", encoding="ascii")
