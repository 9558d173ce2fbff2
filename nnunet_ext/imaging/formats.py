"""File names of the image formats. Light enough to import before any argument is checked."""

from pathlib import Path

from nnunet_ext.errors import InputError

NIFTI_SUFFIXES = (".nii.gz", ".nii")
ITK_SUFFIXES = (".seq.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")
VOLUME_SUFFIXES = NIFTI_SUFFIXES + ITK_SUFFIXES


def is_volume_file(path: Path) -> bool:
    return path.name.lower().endswith(VOLUME_SUFFIXES) and not path.is_dir()


def stem(path: Path) -> str:
    """A scan's name without its format's suffix."""
    name = path.absolute().name
    suffixes = () if path.is_dir() else (*VOLUME_SUFFIXES, ".zip", ".dcm")
    return next((name[: -len(end)] for end in suffixes if name.lower().endswith(end)), name)


def with_companions(path: Path) -> list[Path]:
    """A scan's path and, for a detached header, the data files of the same name."""
    if path.suffix.lower() not in (".mhd", ".nhdr"):
        return [path]
    return sorted(
        p for p in path.parent.iterdir() if p.name.startswith(f"{path.stem}.") and p.is_file()
    )


def check_output_file(output: Path, *inputs: Path) -> None:
    if not output.name.lower().endswith(NIFTI_SUFFIXES):
        raise InputError(f"{output}: the output's name must end in .nii.gz or .nii.")
    if any(output.resolve() == each.resolve() for each in inputs):
        raise InputError(f"{output} is also an input. Choose another output.")
