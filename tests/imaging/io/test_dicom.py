"""Every ordinary DICOM export gives the same voxels in the same place, or a named refusal."""

import pickle
import shutil
import zipfile
from dataclasses import replace

import gdcm
import numpy as np
import pytest
from dicom_writer import (
    assert_same,
    copies,
    datasets,
    decimals,
    enhanced,
    flat,
    middle_of,
    repainted,
    set_series,
    write,
)
from pydicom import uid

from nnunet_ext.imaging.beats import one_beat
from nnunet_ext.imaging.geometry import Grid
from nnunet_ext.imaging.io import limits
from nnunet_ext.imaging.io.scans import open_scan, read_series


@pytest.fixture(scope="module")
def series(cine):
    return middle_of(cine[0], slice(None, None, 2))


@pytest.fixture
def slices(series):
    return datasets(series)


def shuffled(slices):
    images = flat(slices)
    return [images[i] for i in np.random.default_rng(0).permutation(len(images))]


def series_per_slice(slices):
    return flat(set_series(images, 40 - z) for z, images in enumerate(slices))


def series_per_phase(slices):
    return flat(set_series(images, 10 + t) for t, images in enumerate(zip(*slices, strict=True)))


def two_slices_per_breath_hold(slices):
    return flat(set_series(images, 10 + z // 2) for z, images in enumerate(slices))


def random_instance_numbers(slices):
    for number, image in enumerate(shuffled(slices)):
        image.InstanceNumber = number % 7
    return flat(slices)


def heart_rate_varies(slices):
    for z, images in enumerate(slices):
        for image in images:
            image.TriggerTime = f"{image.TriggerTime * (0.9, 1.1)[z % 2] + 3 * z:.2f}"
    return flat(slices)


def rescaled(slices):
    for z, images in enumerate(slices):
        for image in images:
            image.set_pixel_data((image.pixel_array + 10) * 2 ** (z % 3), "MONOCHROME2", 16)
            image.RescaleSlope, image.RescaleIntercept = 0.5 ** (z % 3), -10
    return flat(slices)


def rounded_orientation(slices):
    for z, images in enumerate(slices):
        for image in images:
            image.ImageOrientationPatient = decimals(
                np.round(image.ImageOrientationPatient, 3 + z % 4)
            )
    return flat(slices)


def implicit_vr(slices):
    for image in flat(slices):
        image.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return flat(slices)


def duplicated(slices):
    return flat(slices) + slices[1] + copies(slices[2])


def with_phase_images(slices):
    phase = set_series(copies(flat(slices)), 6)
    for image in phase:
        image.ImageType = ["ORIGINAL", "PRIMARY", "P"]
    return flat(slices) + phase


@pytest.mark.parametrize(
    "export",
    [
        flat,
        shuffled,
        series_per_slice,
        series_per_phase,
        two_slices_per_breath_hold,
        random_instance_numbers,
        heart_rate_varies,
        rescaled,
        rounded_orientation,
        implicit_vr,
        duplicated,
        with_phase_images,
        pytest.param(lambda slices: [enhanced(shuffled(slices))], id="enhanced"),
        pytest.param(
            lambda slices: [enhanced(set_series(s, 9 + z)) for z, s in enumerate(slices)],
            id="enhanced_per_slice",
        ),
    ],
)
def test_export_gives_the_same_series(export, slices, series, tmp_path):
    assert_same(read_series(write(tmp_path, export(slices))), series)


@pytest.mark.parametrize(
    "syntax", ["RLELossless", "JPEGLosslessProcess14_1", "JPEGLSLossless", "JPEG2000Lossless"]
)
def test_compressed_pixels(syntax, slices, series, tmp_path):
    for file in write(tmp_path, flat(slices)).iterdir():
        reader, change, writer = (
            gdcm.ImageReader(),
            gdcm.ImageChangeTransferSyntax(),
            gdcm.ImageWriter(),
        )
        reader.SetFileName(str(file))
        assert reader.Read()
        change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
        change.SetInput(reader.GetImage())
        assert change.Change()
        writer.SetFileName(str(file))
        writer.SetFile(reader.GetFile())
        writer.SetImage(change.GetOutput())
        assert writer.Write()
    found = read_series(tmp_path)
    assert found.acquisition.dicom[0][0].dataset.file_meta.TransferSyntaxUID.is_compressed
    assert_same(found, series)


def test_nested_accented_and_stray_files_in_a_folder_and_a_zip(slices, series, tmp_path):
    folder = write(tmp_path / "Étude cœur 1", shuffled(slices), lambda i: f"sér {i % 3}/x/IM{i}")
    for name in ("README.txt", "DICOMDIR", "Thumbs.db", "._IM1"):
        (folder / name).write_bytes(b"not an image" * 20)
    assert_same(read_series(folder), series)
    zipped = read_series(shutil.make_archive(tmp_path / "all", "zip", folder))
    assert_same(pickle.loads(pickle.dumps(zipped)), series)


def test_zip_with_escaping_names_writes_nothing(slices, series, tmp_path):
    files = list(write(tmp_path / "plain", flat(slices)).iterdir())
    with zipfile.ZipFile(tmp_path / "scan.zip", "w") as archive:
        for file in files:
            archive.writestr(f"../escaped/{file.name}", file.read_bytes())
    assert_same(read_series(tmp_path / "scan.zip"), series)
    assert not (tmp_path.parent / "escaped").exists()


def test_non_square_pixels(series, tmp_path):
    steps = series.grid.steps_mm * [[1], [1], [0.5]]
    wide = replace(
        series,
        pixels=series.pixels.repeat(2, axis=-1),
        grid=Grid.from_steps((6, 40, 88), steps, np.zeros(3)),
    )
    assert_same(read_series(write(tmp_path, flat(datasets(wide)))), wide)


def test_localisers_and_long_axis_views_are_passed_over(phantom, slices, series, tmp_path):
    long_axis = phantom.render(phantom.four_chamber_grid(32, 4), 5)[0]
    scouts = [set_series(copies(images[:1]), 1)[0] for images in slices[:3]]
    found = read_series(write(tmp_path, flat(slices) + flat(datasets(long_axis, 8)) + scouts))
    assert_same(found, series)


@pytest.mark.parametrize("number", [5, 2], ids=["same_series", "own_series"])
def test_repeated_breath_hold_keeps_the_later_series(number, slices, series, tmp_path):
    good = set_series(copies(slices[2]), number, time="091500")
    for image in slices[2]:
        image.set_pixel_data(image.pixel_array // 2, "MONOCHROME2", 16)
    found = read_series(write(tmp_path, good + flat(slices)))
    assert_same(found, series)
    assert "later" in " ".join(found.acquisition.notes)


def without(keyword):
    def export(slices):
        for image in flat(slices):
            delattr(image, keyword)
        return flat(slices)

    return export


def second_patient(slices):
    other = set_series(copies(slices[0]), 9)
    for image in other:
        image.PatientID = "other"
    return flat(slices) + other


def blank_slice(slices):
    slices[2][1].set_pixel_data(0 * slices[2][1].pixel_array, "MONOCHROME2", 16)
    return flat(slices)


@pytest.mark.parametrize(
    ("export", "words"),
    [
        (lambda s: flat(s)[:7] + flat(s)[8:], "has 4 frames and 5 other slices have 5"),
        (lambda s: flat(s[:2] + s[3:]), "a slice is missing"),
        (lambda s: flat(s) + repainted(set_series(copies(flat(s)), 6)), "--series"),
        (without("PixelSpacing"), "no PixelSpacing"),
        (second_patient, "2 patients"),
        (blank_slice, "blank"),
        (lambda s: [], "no MR images"),
    ],
)
def test_what_cannot_be_measured_is_refused(export, words, slices, cli, tmp_path):
    (tmp_path / "scan").mkdir()
    cli("analyze", write(tmp_path / "scan", export(slices)), "-o", tmp_path / "out").refused(words)
    assert not (tmp_path / "out").exists()


def test_a_phase_missing_from_every_slice_is_refused(cine, cli, tmp_path):
    slices = [images[:4] + images[5:] for images in datasets(cine[0])[:4]]
    cli("analyze", write(tmp_path / "scan", flat(slices)), "-o", tmp_path / "out").refused(
        "missing the frame"
    )


def test_truncated_file_is_refused(slices, cli, tmp_path):
    file = write(tmp_path / "scan", flat(slices)) / "3.dcm"
    file.write_bytes(file.read_bytes()[:-900])
    cli("analyze", file.parent, "-o", tmp_path / "out").refused("3.dcm", "truncated")


def test_series_chooses_between_two_stacks(slices, series, tmp_path):
    other = replace(series, pixels=series.pixels // 2)
    write(tmp_path, flat(slices) + flat(datasets(other, 6)))
    assert_same(read_series(tmp_path, series=[6]), other)


@pytest.mark.parametrize("limit", ["MAX_FILES", "MAX_UNPACKED_BYTES", "MAX_VOXELS"])
def test_limits(limit, slices, cli, tmp_path, monkeypatch):
    archive = shutil.make_archive(tmp_path / "scan", "zip", write(tmp_path / "scan", flat(slices)))
    monkeypatch.setattr(limits, limit, 20)
    cli("analyze", archive, "-o", tmp_path / "out").refused("limit")


@pytest.mark.parametrize(
    ("file", "shape", "slice_mm", "frame_ms"),
    [
        ("sunnybrook/dicoms/SCD0000101.zip", (20, 12, 256, 256), 10, 38.3),
        ("sunnybrook/dicoms/SCD0000201.zip", (20, 13, 256, 256), 10, 34.9),
        ("sunnybrook/dicoms/SCD0000301.zip", (20, 10, 256, 256), 8, 46.1),
        ("sunnybrook/dicoms/SCD0000401.zip", (20, 11, 256, 256), 8, 50.8),
        ("siemens/patient1.zip", (25, 6, 208, 256), 17.7, 33.2),
    ],
)
def test_real_studies(data, file, shape, slice_mm, frame_ms):
    series = read_series(data / file)
    assert series.pixels.shape == shape
    assert series.grid.spacing_mm[0] == pytest.approx(slice_mm, abs=0.02)
    assert series.acquisition.frame_time_ms == pytest.approx(frame_ms, abs=0.1)
    gated = one_beat(open_scan(series))
    assert gated.frames == len(series) and not gated.acquisition.concerns
    # Two beats of it, begun anywhere in each slice, are brought back into step or are named.
    frames, slices = shape[:2]
    shown = (np.arange(2 * frames)[:, None] + 7 * np.arange(slices)) % frames
    beat = one_beat(open_scan(replace(series, pixels=series.pixels[shown, range(slices)]))).load()
    found = (series.pixels == beat.pixels[0]).all(axis=(2, 3)).argmax(axis=0)
    astray = np.abs((found - found[slices // 2] + frames // 2) % frames - frames // 2) > 3
    named = {z for each in beat.acquisition.concerns[1:] for z in each.slices}
    assert len(beat) == frames and set(np.flatnonzero(astray)) <= named and len(named) <= slices / 2


@pytest.mark.parametrize("change", ["position", "matrix"])
def test_another_cine_over_the_stack_is_left_out_with_a_note(change, slices, series, tmp_path):
    grid = series.grid
    steps, start = (
        (grid.steps_mm, 1.4) if change == "position" else (grid.steps_mm * [[1], [1.1], [1.1]], 1)
    )
    other = replace(series, grid=Grid.from_steps(grid.shape, steps, grid.to_patient([start, 0, 0])))
    found = read_series(write(tmp_path, flat(slices) + flat(datasets(other, 7)[:3])))
    assert_same(found, series)
    assert "Left out series 7" in " ".join(found.acquisition.notes)


def test_screen_captures_and_label_files_do_not_get_in_the_way(
    slices, series, cine_files, tmp_path
):
    (capture,) = set_series(copies(slices[0][:1]), 99)
    capture.ImageOrientationPatient = [0] * 6
    shutil.copy(cine_files[1], write(tmp_path, [enhanced(flat(slices)), capture]))
    assert_same(read_series(tmp_path), series)


def test_respiratory_bins_are_told_apart(series, tmp_path):
    bins = [replace(series, pixels=series.pixels + offset) for offset in (0, 7)]
    images = [flat(datasets(each)) for each in bins]
    for percent, own in zip((0.0, 50.0), images, strict=True):
        for image in own:
            image.NominalPercentageOfRespiratoryPhase = percent
    assert_same(read_series(write(tmp_path, flat(images)), respiratory_bin=1), bins[1])
