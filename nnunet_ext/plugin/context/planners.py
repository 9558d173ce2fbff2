"""Plans for the context network: OF-net's single 2D configuration, with another network."""

from typing import Any

import numpy as np

from nnunet_ext.imaging.label_maps import LabelMap
from nnunet_ext.networks.preparation import PLANS_KEY
from nnunet_ext.plugin.cine.planners import OFNetPlannerSmall

NEIGHBOUR_MM = 9.0
TRAINING_PATCH = 144


class CineContextPlanner(OFNetPlannerSmall):
    """The spacing is fixed, so that the bundled weights fit any dataset of human hearts."""

    plans_name = "CineContextPlans"
    widths = (16, 32, 64, 128, 192)
    patch_pixels = 320  # of the stock prediction, which so needs one tile for most images
    batch_size = 128
    spacing_mm = 1.25

    def _configuration(self, median_mm: np.ndarray, median_shape: np.ndarray) -> dict[str, Any]:
        configuration = super()._configuration(median_mm, median_shape)
        if configuration["preprocessor_name"] == "CinePreprocessor":
            configuration["preprocessor_name"] = "CineContextPreprocessor"
        names = LabelMap.from_dataset(self.dataset_json).names
        left = [value for value, name in names.items() if name in ("lv", "myo")]
        others = [[value] for value, name in names.items() if name not in ("lv", "myo", "ignore")]
        configuration[PLANS_KEY] |= {
            "neighbour_mm": NEIGHBOUR_MM * configuration["spacing"][0] / self.spacing_mm,
            "training_patch": TRAINING_PATCH,
        }
        configuration["architecture"] |= {
            "network_class_name": "nnunet_ext.networks.context_net.ContextNet",
            "arch_kwargs": {
                "widths": list(self.widths),
                "groups": [left, *others] if left else others,
                "intensity_max": 1.0,
            },
        }
        return configuration
