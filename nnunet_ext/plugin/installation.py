"""Checking and repairing how stock nnU-Net finds this package."""

import os
import shutil
import sys
from dataclasses import dataclass
from importlib import metadata, util
from pathlib import Path

from nnunet_ext import __version__
from nnunet_ext.errors import InputError
from nnunet_ext.plugin.registry import HOOKS, NAMES

DISTRIBUTION = "nnunet-ext"
FOLDERS = ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results")
REINSTALL = "Reinstall with 'pip install --force-reinstall --no-deps' and the wheel or URL."


@dataclass(frozen=True)
class Check:
    subject: str
    found: str
    fix: str | None = None  # None when all is well


def _nnunet_folder() -> Path | None:
    spec = util.find_spec("nnunetv2")
    return Path(spec.origin).parent if spec and spec.origin else None


def register(*, remove: bool = False) -> list[Path]:
    """Copy our four modules to where nnU-Net really lives, or take those copies away again."""
    if (target := _nnunet_folder()) is None:
        raise InputError("nnU-Net is not installed. Run: pip install 'nnunetv2>=2.8.1,<2.9'")
    changed = []
    for hook in HOOKS.values():
        source = Path(str(metadata.distribution(DISTRIBUTION).locate_file(f"nnunetv2/{hook}")))
        if not source.exists():
            raise InputError(f"{source} is missing. {REINSTALL}")
        if (copy := target / hook).resolve() != source.resolve():
            if remove:
                copy.unlink(missing_ok=True)
            else:
                shutil.copyfile(source, copy)
            changed.append(copy)
    return changed


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def doctor() -> list[Check]:
    """What is installed, what nnU-Net finds, and how to fix what it does not."""
    checks = [Check("nnunet_ext", f"{__version__}, Python {sys.version.split()[0]}")]
    owners = {
        name.lower().replace("_", "-")
        for name in metadata.packages_distributions().get("nnunet_ext", [])
    }
    if others := owners - {DISTRIBUTION}:
        fix = "That project (Lifelong-nnUNet?) uses our import name. Give each its own environment."
        checks.append(Check("name clash", ", ".join(sorted(others)), fix))
    for name in ("torch", "pydicom"):
        version = _version(name)
        checks.append(
            Check(name, version or "missing", None if version else f"Run: pip install {name}")
        )
    folder, version = _nnunet_folder(), _version("nnunetv2") or "of unknown version"
    supported = folder and version.startswith("2.8.") and version != "2.8.0"
    fix = "Run: pip install 'nnunetv2>=2.8.1,<2.9'"
    checks.append(
        Check(
            "nnunetv2",
            f"{version} in {folder}" if folder else "missing",
            None if supported else fix,
        )
    )
    if folder and _version("torch"):
        import torch

        checks.append(
            Check(
                "device", torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU only"
            )
        )
        checks += [_discovery(folder, kind) for kind in NAMES]
    unset = "not set; needed to convert and train, not to analyze or predict"
    return checks + [Check(name, os.environ.get(name) or unset) for name in FOLDERS]


def _discovery(folder: Path, kind: str) -> Check:
    """Ask nnU-Net's own search, as its commands do."""
    from nnunetv2.utilities.find_class_by_name import recursive_find_python_class

    place = Path(HOOKS[kind]).parent
    try:
        found = [
            name
            for name in NAMES[kind]
            if recursive_find_python_class(
                str(folder / place), name, ".".join(["nnunetv2", *place.parts]), str(folder)
            )
        ]
    except Exception as error:  # a broken module anywhere in nnU-Net stops its search
        return Check(
            f"{kind}s", f"nnU-Net's search fails: {error!r}", "Repair or remove that module."
        )
    if len(found) < len(NAMES[kind]):
        return Check(
            f"{kind}s",
            f"nnU-Net finds {len(found)} of {len(NAMES[kind])}",
            "Run: nnunet-ext register",
        )
    return Check(f"{kind}s", ", ".join(found))
