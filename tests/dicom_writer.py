"""A series as a scanner would export it."""

from copy import deepcopy

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import EnhancedMRImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid

LPS = np.array([-1, -1, 1])
STUDY, SPACE = (generate_uid(entropy_srcs=[name]) for name in ("study", "space"))


def decimals(values):
    return [f"{value:.8g}" for value in values]


def set_series(images, number, time="090000"):
    for image in images:
        image.SeriesNumber, image.AcquisitionTime = number, time
        image.SeriesInstanceUID = generate_uid(entropy_srcs=[str(number)])
    return images


def copies(images):
    images = deepcopy(images)
    for image in images:
        image.SOPInstanceUID = generate_uid()
    return images


def datasets(series, number=5):
    """``[slice][frame]``."""
    grid, slices = series.grid, []
    for z in range(grid.shape[0]):
        slices.append([])
        for frame, pixels in enumerate(series.pixels[:, z]):
            image = Dataset()
            image.file_meta = FileMetaDataset()
            image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
            image.SOPClassUID, image.Modality = MRImageStorage, "MR"
            image.StudyInstanceUID, image.FrameOfReferenceUID = STUDY, SPACE
            image.PatientName, image.PatientID, image.StudyDate = (
                "Phantom^Heart",
                "ID4711",
                "20240229",
            )
            image.ImageType = ["ORIGINAL", "PRIMARY", "M"]
            image.InstanceNumber = z * len(series) + frame + 1
            image.TriggerTime = f"{frame * (series.acquisition.frame_time_ms or 0):.2f}"
            image.ImagePositionPatient = decimals(grid.to_patient([z, 0, 0]) * LPS)
            image.ImageOrientationPatient = decimals((grid.directions[:0:-1] * LPS).ravel())
            image.PixelSpacing = decimals(grid.spacing_mm[1:])
            image.SliceThickness = 6  # thinner than the distance between slices
            image.set_pixel_data(pixels.astype(np.uint16), "MONOCHROME2", 16)
            slices[-1].append(image)
        set_series(slices[-1], number)
    return slices


def flat(slices):
    return [image for images in slices for image in images]


def write(folder, images, name=lambda index: f"{index}.dcm"):
    for index, image in enumerate(images):
        path = folder / name(index)
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save_as(path, enforce_file_format=True)
    return folder


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return [dataset]


def enhanced(images):
    """One multi-frame object of all ``images``."""
    first = deepcopy(images[0])
    first.SOPClassUID = EnhancedMRImageStorage
    first.SharedFunctionalGroupsSequence = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=first.ImageOrientationPatient),
        PixelMeasuresSequence=item(PixelSpacing=first.PixelSpacing, SliceThickness=6),
    )
    first.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=image.ImagePositionPatient),
            CardiacSynchronizationSequence=item(
                NominalCardiacTriggerDelayTime=float(image.TriggerTime)
            ),
        )[0]
        for image in images
    ]
    for keyword in (
        "ImagePositionPatient",
        "ImageOrientationPatient",
        "PixelSpacing",
        "TriggerTime",
    ):
        delattr(first, keyword)
    first.set_pixel_data(np.stack([image.pixel_array for image in images]), "MONOCHROME2", 16)
    return first
