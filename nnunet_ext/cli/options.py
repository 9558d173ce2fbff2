"""The options that several commands share, and how their text is read."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from nnunet_ext.errors import InputError
from nnunet_ext.files import require
from nnunet_ext.jobs import Workers

OutputFolder = Annotated[Path, Option("-o", "--output", help="Folder for the results.")]
OutputFile = Annotated[Path, Option("-o", "--output", help="NIfTI file to write.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Also replace files that are not ours, or were changed.")
]
Dataset = Annotated[int, Option("-d", "--dataset", help="nnU-Net dataset ID.")]
Model = Annotated[
    Path | None, Option("-m", "--model", help="Model folder.  [default: the bundled model]")
]
Folds = Annotated[
    list[str] | None,
    Option("-f", "--folds", help="Folds, as in -f 0 1 2.  [default: all that the folder holds]"),
]
Tta = Annotated[
    bool | None,
    Option("--tta/--no-tta", help="Average over mirrored images.  [default: where it is cheap]"),
]
Device = Annotated[str, Option("-device", "--device", help="auto, cpu, cuda or cuda:N.")]
Labels = Annotated[
    str | None,
    Option("--labels", "--label-map", help="What the label values mean, as in lv=3,myo=2,rv=1."),
]
Series = Annotated[str | None, Option(help="DICOM series numbers of the stack, as in 7 or 7,8,9.")]
Bin = Annotated[int | None, Option("--bin", help="Respiratory bin of a 5D scan, from 0.")]
Engine = Annotated[
    Literal["auto", "ants", "fast"],
    Option(help="Registration: ANTs SyN if it is installed, or ours in PyTorch."),
]
ShortAxis = Annotated[Path | None, Option(help="Short-axis cine that gives the long axis.")]
FourChamber = Annotated[Path | None, Option(help="Four-chamber cine that gives the turn about it.")]
FourChamberSeries = Annotated[
    int | None, Option(help="Its DICOM series number, within a whole study.")
]
Transform = Annotated[Path | None, Option(help="A transform saved by 'reorient'.")]
Jobs = Annotated[
    int | None, Option("-j", "--jobs", help="Worker processes, or tasks of the job array.")
]
Executor = Annotated[
    Literal["here", "slurm", "local"],
    Option(help="Run here, or through submitit on Slurm or locally."),
]
Slurm = Annotated[
    list[str] | None,
    Option(
        metavar="KEY=VALUE", help="A submitit parameter, as in slurm_partition=gpu. Repeatable."
    ),
]


def joined_folds(arguments: list[str]) -> list[str]:
    """Let ``-f 0 1 2`` work as it does in nnU-Net, though an option here takes one value.

    >>> joined_folds(["-f", "0", "1", "scan.zip"])
    ['-f', '0,1', 'scan.zip']
    """
    result: list[str] = []
    for argument in arguments:
        if result[-2:-1] in (["-f"], ["--folds"]) and (
            argument == "all" or (argument.isdecimal() and len(argument) < 3)
        ):
            result[-1] += f",{argument}"
        else:
            result.append(argument)
    return result


def workers(count: int | None, executor: str, settings: list[str] | None) -> Workers:
    parameters: dict[str, Any] = {}
    for setting in settings or []:
        key, _, value = setting.partition("=")
        if not value:
            raise InputError("--slurm takes KEY=VALUE, and goes with --executor slurm.")
        parameters[key] = int(value) if value.isdecimal() else value
    return Workers(count, executor, parameters)


def existing(*paths: Path | None) -> None:
    """Refuse a mistyped path before anything slow is imported."""
    for path in filter(None, paths):
        require(path)
