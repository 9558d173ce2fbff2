"""How the values are defined, in words that travel with them."""

from nnunet_ext.imaging.labels import LV, MYO
from nnunet_ext.measures.anatomy import Anatomy
from nnunet_ext.measures.phases import AUTOMATIC, Phases
from nnunet_ext.measures.volumes import MYOCARDIUM_G_PER_ML, Function, papillary_name

BUNDLED = (
    "Papillary muscles and trabeculae count as blood pool. A basal slice that the valve plane "
    "crosses counts in part."
)


def conventions(anatomy: Anatomy, function: Function, chosen: Phases) -> list[str]:
    """Those that bear on this result."""
    values, size = function.values, "area" if function.areas_cm2 else "volume"
    lines = {
        "Areas are pixel counts times the pixel area.": function.areas_cm2,
        "Volumes are voxel counts times the voxel volume. A slice reaches to the middle of each "
        "gap.": not function.areas_cm2,
        f"ED and ES are the frames of a ventricle's largest and smallest {size}, counted from 0. "
        "In a cycle the RV has its own.": function.ed_frame is not None and chosen == AUTOMATIC,
        f"The user chose {_chosen(chosen)}, counted from 0. Any other ED or ES is the frame of a "
        f"ventricle's largest or smallest {size}.": chosen != AUTOMATIC,
        "The one labelled frame stands for ED in the wall's thickness and the LV's diameter.": len(
            anatomy.segmentation.labelled_frames
        )
        == 1
        and "lv" in anatomy.segmentation.label_set,
        f"LV mass is the myocardial volume{' at ED' * (function.ed_frame is not None)} times "
        f"{MYOCARDIUM_G_PER_ML} g/mL.": values["lv_mass_g"],
        "Rates are five-point differences of the volume curve, without the steps of slices that "
        "switch on and off.": values["lv_peak_ejection_rate_ml_per_s"],
        "The heart rate assumes that the frames span one beat, unless the DICOM header says "
        "otherwise.": values["heart_rate_bpm"],
        "Indexed values are divided by Mosteller's body surface area.": values[
            "body_surface_area_m2"
        ],
    }
    return [
        *(line for line, applies in lines.items() if applies),
        *_further(anatomy),
        "A value that could not be measured is null or a dash, never 0.",
    ]


def _chosen(chosen: Phases) -> str:
    named = ((name.upper().replace("_", " "), frame) for name, frame in vars(chosen).items())
    return ", ".join(f"{name} at frame {frame}" for name, frame in named if frame is not None)


def _further(anatomy: Anatomy) -> list[str]:
    label_set, lines = anatomy.segmentation.label_set, []
    for each in label_set.further:
        if each.name == papillary_name(label_set):
            lines.append(
                "The papillary muscles count as neither blood nor mass, except in the values "
                "'with papillary muscles'."
            )
        elif anatomy.roles[each.value] in (LV, MYO):
            place, value = (
                ("pool", "volumes") if anatomy.roles[each.value] == LV else ("wall", "mass")
            )
            lines.append(
                f"The structure '{each.title}' lies in the LV's {place}. It is not part of the LV "
                f"{value}, but counts as {place} for thickness and strain."
            )
    return lines
