"""Every limit of the verdict. How they were set is in docs/quality.md.

Lengths and areas are those in an adult's heart, and shrink with a smaller one. Percentages of a
structure refer to its widest section.
"""

from math import inf
from typing import NamedTuple

from nnunet_ext.measures.anatomy import OFF_AXIS_DEGREES, OFF_AXIS_ELONGATION


class Limit(NamedTuple):
    """Past ``review`` a result needs review, and past ``fail`` it fails."""

    check: str
    review: float
    fail: float = inf


LIMITS = {
    # Physiology
    "ef_percent": Limit("plausibility", 92, 92),
    "lv_remaining_percent": Limit("plausibility", 97, 97),
    "rv_remaining_percent": Limit("plausibility", 100, 100),
    "edv_ml": Limit("plausibility", 700, 700),
    "edv_smallness": Limit("plausibility", 1, 7.5),
    "mass_to_volume_factor": Limit("plausibility", 4, 8),
    "lv_to_rv_ratio": Limit("rv_extent", 3.3),
    "mismatch_percent": Limit("mismatch", 35, 60),
    "wall_swing_percent": Limit("mismatch", 25),
    "stroke_difference_percent": Limit("stroke_volumes", 55),  # a leak or a shunt can cause any
    "rv_delay_percent": Limit("phases", 22),
    "lv_roughness_percent": Limit("roughness", 9, 20),
    "rv_roughness_percent": Limit("roughness", 14),
    "beats": Limit("cycle", 1, 1),
    "few_frames": Limit("cycle", 0),
    "open_cycle_percent": Limit("cycle", 30),
    # Completeness
    "one_phase": Limit("phases", 0),
    "no_phases": Limit("phases", 0, 0),
    "unlabelled_frames": Limit("missing_frames", 0),
    "lost_frames": Limit("missing_frames", 0, 0),
    "skipped_slices": Limit("missing_slices", 0, 1),
    # Coverage
    "edge": Limit("coverage", 0),
    "few_slices": Limit("coverage", 0, 0),
    "width_to_length": Limit("coverage", 1.18, 1.18),
    "apex_area_percent": Limit("coverage", 45, 75),
    "blunt_end_percent": Limit("coverage", 60),
    "base_with_rv_percent": Limit("coverage", 80),
    "base_without_rv_percent": Limit("coverage", 97),
    "slice_distance_mm": Limit("slice_distance", 14),
    "resliced_distance_mm": Limit("slice_distance", 6.5),
    "blank_base_percent": Limit("coverage", 50),
    "elongation": Limit("view", OFF_AXIS_ELONGATION, 1.8),
    "tilt_degrees": Limit("view", OFF_AXIS_DEGREES),
    "base_rise_slices": Limit("base", 0),
    "lv_descent_mm": Limit("base", 16),
    "rv_descent_mm": Limit("base", 16),
    "rv_past_base_mm": Limit("rv_extent", 15),
    "rv_below_base_mm": Limit("rv_extent", 15),
    # Shapes
    "hole_mm2": Limit("holes", 8),
    "speck_mm2": Limit("specks", 8),
    "cut_hole_mm2": Limit("holes", 35),  # cutting a volume frays the outlines
    "cut_speck_mm2": Limit("specks", 25),
    "wall_piece_mm2": Limit("wall_pieces", 10),
    "bare_rim_percent": Limit("rings", 20),
    "open_rings_percent": Limit("rings", 12, 40),
    "bare_end_percent": Limit("base", 65),
    "ragged_percent": Limit("shape", 20),
    "rv_apart": Limit("rv_extent", 0),
    "rv_leak_percent": Limit("rv_extent", 40),
    "rv_usual_leak_percent": Limit("rv_extent", 14),
    # Continuity
    "dip_percent": Limit("slice_jump", 22),
    "bulge_percent": Limit("slice_jump", 25),
    "astray_percent": Limit("slice_jump", 60),
    "flicker_percent": Limit("flicker", 25),
    "wall_flicker_percent": Limit("flicker", 50),
    "lag_percent": Limit("slice_timing", 15),
    # Images
    "unlike_percent": Limit("spoiled_slice", 75),
    "grain_factor": Limit("spoiled_slice", 2.6),
    "contrast_factor": Limit("spoiled_slice", 2),
    "copied_image": Limit("spoiled_slice", 0),
    "frozen_image": Limit("spoiled_slice", 0),
    "unlike_frame_percent": Limit("spoiled_frame", 20),
    # The model
    "foreign_view": Limit("scan_kind", 0, 0),
    "doubt_percent": Limit("doubt", 13, 22),
    "clean_up_percent": Limit("clean_up", 3, 30),
    # A slice's share of the EDV, times the odds that the model has it on the wrong side.
    "lv_undecided_percent": Limit("undecided_slice", 2),
    "rv_undecided_percent": Limit("undecided_slice", 5),
    "lv_ef_interval": Limit("wide_interval", 22),
    "rv_ef_interval": Limit("wide_interval", 42),
}
