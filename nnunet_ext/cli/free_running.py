"""The commands that prepare labels and volumes: propagate, reorient, split and merge."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from nnunet_ext.cli import options as shared
from nnunet_ext.cli.terminal import say


def propagate(
    across: Annotated[Literal["slices", "phases"], Argument(help="What to fill.")],
    image: Annotated[Path, Argument(help="A scan, or a folder of scans.")],
    drawn: Annotated[
        Path,
        Argument(
            metavar="LABELS", help="Its labels, or a folder of label files with the same names."
        ),
    ],
    output: Annotated[Path, Option("-o", "--output", help="NIfTI file to write, or a folder.")],
    engine: shared.Engine = "auto",
    device: shared.Device = "auto",
    labels: shared.Labels = None,
    respiratory_bin: shared.Bin = None,
    healthy: Annotated[
        bool, Option("--healthy", help="Also check that the stroke volumes agree.")
    ] = False,
    overwrite: shared.Overwrite = False,
    jobs: shared.Jobs = None,
    executor: shared.Executor = "here",
    slurm: shared.Slurm = None,
) -> None:
    """Carry labels from key slices to the volume, or from labelled phases to the cycle."""
    shared.existing(image, drawn)
    from nnunet_ext.propagation.files import propagate

    records = propagate(
        across,
        image,
        drawn,
        output,
        engine=engine,
        device=device,
        label_map=labels,
        respiratory_bin=respiratory_bin,
        healthy=healthy,
        overwrite=overwrite,
        workers=shared.workers(jobs, executor, slurm),
        progress=say,
    )
    for name, record in records.items():
        if "error" in record:
            print(f"error: {name}: {record['error']}", file=sys.stderr)
            continue
        say(
            f"{name}, on {record['device']}: "
            + ", ".join(
                f"{key} {value:g}"
                for key, value in record["reliability"].items()
                if value is not None
            )
        )
        for warning in record["warnings"]:
            say(f"  - {warning}")
    if any("error" in record for record in records.values()):
        raise typer.Exit(1)


def reorient(
    image: Annotated[Path, Argument(help="An image or a label file.")],
    output: shared.OutputFile,
    short_axis: shared.ShortAxis = None,
    four_chamber: shared.FourChamber = None,
    four_chamber_series: shared.FourChamberSeries = None,
    segmentation: Annotated[
        Path | None, Option(help="Labels that give the heart's centre, and its axes without cines.")
    ] = None,
    labels: shared.Labels = None,
    transform: shared.Transform = None,
    inverse: Annotated[
        bool, Option("--inverse", help="Go back to native space with --transform.")
    ] = False,
    device: shared.Device = "auto",
    overwrite: shared.Overwrite = False,
) -> None:
    """Turn a volume to the short-axis and pseudo two- and four-chamber planes, or back.

    The bundled model finds in the image whatever cines, labels or a transform do not give.
    """
    shared.existing(image, short_axis, four_chamber, segmentation, transform)
    from nnunet_ext.workflows.reorient import reorient

    file = reorient(
        image,
        output,
        short_axis=short_axis,
        four_chamber=four_chamber,
        four_chamber_series=four_chamber_series,
        device=device,
        segmentation=segmentation,
        label_map=labels,
        transform=transform,
        inverse=inverse,
        overwrite=overwrite,
    )
    say(f"Wrote {output}, with the transform {file}")


def split(
    image: Annotated[Path, Argument(help="A 4D or 5D scan.")],
    output: shared.OutputFolder,
    respiratory_bin: shared.Bin = None,
    ras: Annotated[
        bool, Option("--ras", help="Order the axes for a model of the native configuration.")
    ] = False,
    overwrite: shared.Overwrite = False,
) -> None:
    """One 3D file per phase, as input for stock nnUNetv2_predict."""
    shared.existing(image)
    from nnunet_ext.workflows.phase_files import split

    files = split(image, output, respiratory_bin=respiratory_bin, ras=ras, overwrite=overwrite)
    say(f"Wrote {len(files)} phases to {output}")


def merge(
    predictions: Annotated[Path, Argument(help="Folder that nnUNetv2_predict wrote.")],
    image: Annotated[Path, Option(help="The scan that was split.")],
    output: shared.OutputFile,
    labels: shared.Labels = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Join the phases' labels into one file, keeping each label's largest component."""
    shared.existing(predictions, image)
    from nnunet_ext.workflows.phase_files import merge

    merge(predictions, image, output, label_map=labels, overwrite=overwrite)
    say(f"Wrote {output}")
