"""The names that stock nnU-Net can ask for. Importing this module imports nothing else."""

from dataclasses import dataclass
from importlib import import_module

TRAINING_RECORD = "trained_on.json"  # in each fold's results


@dataclass(frozen=True)
class Recipe:
    """What goes with a trainer."""

    planner: str
    plans: str
    kind: str = "cine"  # of the dataset
    configuration: str = "2d"
    package: str = "cine"


_FULL = Recipe("OFNetPlanner", "OFNetPlans")
_SMALL = Recipe("OFNetPlannerSmall", "OFNetSmallPlans")
_PAPER = Recipe("OFNetPlannerPaper", "OFNetPaperPlans")
_CONTEXT = Recipe("CineContextPlanner", "CineContextPlans", package="context")
_VOLUMES = ("free-running", "3d_fullres", "free_running")

RECIPES = {
    "nnUNetTrainerOFNet": _FULL,
    "nnUNetTrainerOFNet_quick": _SMALL,
    "nnUNetTrainerOFNet_paper": _PAPER,
    "nnUNetTrainerOFNet_bundled": _SMALL,
    "nnUNetTrainerOFNetMaxPool": _FULL,
    "nnUNetTrainerOFNetMaxPool_quick": _SMALL,
    "nnUNetTrainerOFNetMaxPool_paper": _PAPER,
    "nnUNetTrainerCineUNet": _FULL,
    "nnUNetTrainerCineUNet_quick": _SMALL,
    "nnUNetTrainerCineUNet_paper": _PAPER,
    "nnUNetTrainerCineContext": _CONTEXT,
    "nnUNetTrainerCineContext_finish": _CONTEXT,
    "nnUNetTrainerCineContext_quick": _CONTEXT,
    "nnUNetTrainerFreeRunning": Recipe("FreeRunningPlanner", "FreeRunningPlans", *_VOLUMES),
    "nnUNetTrainerFreeRunning_quick": Recipe(
        "FreeRunningPlannerSmall", "FreeRunningSmallPlans", *_VOLUMES
    ),
}

NAMES: dict[str, dict[str, str]] = {
    "trainer": {name: f"{recipe.package}.recipes" for name, recipe in RECIPES.items()},
    "planner": {recipe.planner: f"{recipe.package}.planners" for recipe in RECIPES.values()},
    "preprocessor": {
        "CinePreprocessor": "cine.preprocessor",
        "CineContextPreprocessor": "context.preprocessor",
    },
    "reader": {"CineIO": "cine.reader"},
}

HOOKS = {
    "trainer": "training/nnUNetTrainer/nnunet_ext_trainers.py",
    "planner": "experiment_planning/nnunet_ext_planners.py",
    "preprocessor": "preprocessing/nnunet_ext_preprocessors.py",
    "reader": "imageio/nnunet_ext_readers.py",
}
"""Where, inside the nnunetv2 package, the module that answers for each kind lies."""


def lookup(kind: str, name: str) -> type:
    if name not in NAMES[kind]:
        raise AttributeError(name)
    return getattr(import_module(f"nnunet_ext.plugin.{NAMES[kind][name]}"), name)
