"""The installation's checks, and a run of the bundled model."""

from nnunet_ext.inference.bundled import BUNDLED_MODEL
from nnunet_ext.motion.ants_engine import INSTALL, find_ants
from nnunet_ext.plugin import installation
from nnunet_ext.plugin.installation import REINSTALL, Check

MIN_PHANTOM_DICE = 0.5  # weights that load but are damaged find no heart at all


def doctor() -> list[Check]:
    """What is installed, what nnU-Net finds, and whether the bundled model segments a heart."""
    ants = find_ants() or f"not installed, so propagation uses the engine 'fast'. {INSTALL}."
    return [*installation.doctor(), Check("ANTs", ants), check_bundled_model()]


def check_bundled_model() -> Check:
    try:
        from nnunet_ext.evaluation.overlap import dice
        from nnunet_ext.imaging.labels import LV
        from nnunet_ext.imaging.series import Scan
        from nnunet_ext.inference.model import load_model
        from nnunet_ext.inference.segment import segment
        from nnunet_ext.workflows.phantom import Phantom

        model, phantom = load_model(), Phantom(0)
        series, truth = phantom.render(phantom.cine_grid(12, 72, 2.0), 1)
        found = segment(model, Scan.in_memory(series.pixels, series.grid, series.acquisition))[0]
        score = dice(found.labels == LV, truth.labels == LV)
    except Exception as error:  # whatever is broken, the other checks must still be shown
        return Check("bundled model", f"{BUNDLED_MODEL} does not run: {error}", REINSTALL)
    said = f"{BUNDLED_MODEL}, LV Dice {score:.2f} on a phantom, on {model.device}"
    return Check("bundled model", said, None if score >= MIN_PHANTOM_DICE else REINSTALL)
