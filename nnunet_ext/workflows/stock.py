"""Running nnU-Net's own commands, from the environment that this package is in."""

import os
import shutil
import subprocess
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from nnunet_ext.errors import InputError


def run_stock(
    command: list[object], log: Path, environment: Mapping[str, str] | None = None
) -> None:
    """Run a command such as ``nnUNetv2_train``, with its output appended to ``log``."""
    name, *arguments = map(str, command)
    program = shutil.which(
        name, path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    )
    if program is None:
        raise InputError(f"{name} is not installed. Run 'nnunet-ext doctor'.")
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a") as stream:
        variables = os.environ | {"PYTHONUNBUFFERED": "1"} | dict(environment or {})
        failed = subprocess.run(
            [program, *arguments], stdout=stream, stderr=stream, env=variables
        ).returncode
    if failed:
        last = log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"{name} failed ({last[-300:]}). Its output is in {log}.")
