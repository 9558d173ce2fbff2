"""What a trained nnU-Net model folder holds. Light: no network is loaded here."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nnunet_ext.errors import InputError
from nnunet_ext.files import digest, read_json, require, visible
from nnunet_ext.inference.bundled import BUNDLED_MODEL

CHECKPOINT = "checkpoint_final.pth"


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    folds: tuple[str, ...]

    @classmethod
    def find(cls, path: Path | str | None = None, folds: Sequence[int | str] = ()) -> "ModelFolder":
        """The bundled model without ``path``; every finished fold without ``folds``."""
        folder = require(Path(path or BUNDLED_MODEL))
        if not (folder / "plans.json").is_file():
            raise InputError(
                f"{folder} is not a model folder. Expected one with plans.json, dataset.json and "
                "fold_* folders, such as nnUNet_results/Dataset501_X/TRAINER__PLANS__2d."
            )
        finished = [
            entry.name.removeprefix("fold_")
            for entry in visible(folder)
            if re.fullmatch(r"fold_(\d+|all)", entry.name) and (entry / CHECKPOINT).is_file()
        ]
        wanted = list(dict.fromkeys(map(str, folds))) or finished
        if not wanted or (missing := set(wanted) - set(finished)):
            fold = f"fold_{min(missing)}" if wanted else "any fold"
            raise InputError(f"{folder} has no {CHECKPOINT} in {fold}. Has training finished?")
        return cls(folder, tuple(wanted))

    @property
    def checkpoints(self) -> list[Path]:
        return [self.path / f"fold_{fold}" / CHECKPOINT for fold in self.folds]

    @property
    def name(self) -> str:
        return "bundled" if self.path == BUNDLED_MODEL else self.path.resolve().name

    @cached_property
    def sha256(self) -> str:
        return digest(
            self.path / "plans.json", require(self.path / "dataset.json"), *self.checkpoints
        )

    @cached_property
    def plans(self) -> dict[str, Any]:
        return read_json(self.path / "plans.json")

    @cached_property
    def dataset(self) -> dict[str, Any]:
        return read_json(self.path / "dataset.json")

    def configuration(self, name: str) -> dict[str, Any]:
        own = self.plans["configurations"][name]
        return (self.configuration(own["inherits_from"]) if "inherits_from" in own else {}) | own
