import json
import os
import tempfile
from dataclasses import replace

import numpy as np
import pytest
from conftest import command, saved

from nnunet_ext.imaging.io.label_files import read_segmentation, write_segmentation
from nnunet_ext.imaging.io.scans import write_series


def only(truth, frames):
    kept = np.isin(range(len(truth)), frames)[:, None, None, None]
    return replace(truth, labels=truth.labels * kept)


def without_a_slice(truth):
    labels = only(truth, [0]).labels.copy()
    labels[0, 5] = 0
    return replace(truth, labels=labels)


def test_ants_repeats_exactly_and_leaves_no_files(cine, tmp_path):
    box = slice(5, 7), slice(0, 68), slice(0, 72)
    grid = cine[0].grid.cropped(box)
    labels = replace(cine[1], labels=only(cine[1], [0]).labels[::2, *box], grid=grid)
    files = saved(tmp_path, replace(cine[0], pixels=cine[0].pixels[::2, *box], grid=grid), labels)
    scratch = tempfile.mkdtemp(prefix="job.12[3],", dir=tmp_path)
    for name in ("a", "b"):
        command(
            "nnunet-ext",
            "propagate",
            "phases",
            *files,
            "-o",
            tmp_path / f"{name}.nii.gz",
            "--engine=ants",
            env=os.environ | {"TMPDIR": scratch},
        ).ok()
    assert (tmp_path / "a.nii.gz").read_bytes() == (tmp_path / "b.nii.gz").read_bytes()
    assert read_segmentation(tmp_path / "a.nii.gz").propagated_frames == (1, 2, 3, 4)
    assert not list((tmp_path / scratch).iterdir())


def test_without_ants_the_default_is_fast_and_says_so(cine, cli, tmp_path, monkeypatch):
    arguments = "propagate", "slices", *saved(tmp_path, cine[0], without_a_slice(cine[1])), "-o"

    def engine(name):
        return json.loads((tmp_path / f"{name}.json").read_text())["provenance"]["engine"]

    assert "not installed" not in cli(*arguments, tmp_path / "with.nii.gz").ok()
    monkeypatch.setattr("nnunet_ext.motion.ants_engine.LIBRARY", "absent")
    monkeypatch.setattr("nnunet_ext.motion.ants_engine.PROGRAM", "absent")
    assert cli(*arguments, tmp_path / "without.nii.gz").ok().count("ANTs is not installed") == 1
    cli(*arguments, tmp_path / "with.nii.gz").ok()  # which is finished, and stays
    assert (engine("with"), engine("without")) == ("ants", "fast")
    cli(*arguments, tmp_path / "named.nii.gz", "--engine", "ants").refused("conda install")
    assert not list(tmp_path.glob("named*"))


def test_a_broken_ants_is_named_and_leaves_no_result(cine, cli, tmp_path, monkeypatch):
    files = saved(tmp_path, cine[0], without_a_slice(cine[1]))
    program = tmp_path / "antsRegistration"
    program.write_text("#!/bin/sh\necho no libitk >&2; exit 127\n")
    program.chmod(0o755)
    monkeypatch.setattr("nnunet_ext.motion.registration.find_ants", lambda: str(program))
    cli("propagate", "slices", *files, "-o", tmp_path / "a.nii.gz").refused("127", "no libitk")
    assert not (tmp_path / "a.nii.gz").exists()


@pytest.mark.parametrize("executor", ["here", "local"])
def test_a_cohort_goes_on_past_a_bad_subject_and_resumes(executor, cine, cli, tmp_path):
    sparse = without_a_slice(cine[1])
    for name, labels in (("good", sparse), ("empty", only(cine[1], []))):
        write_series(tmp_path / f"images/{name}.nii.gz", cine[0])
        write_segmentation(tmp_path / f"labels/{name}.nii.gz", labels)
    folders = tmp_path / "images", tmp_path / "labels", "-o", tmp_path / "out"
    first = cli("propagate", "slices", *folders, "--engine", "fast", "--executor", executor)
    assert first.code == 1 and "empty" in first.err
    assert json.loads((tmp_path / "out/good.json").read_text())["propagated"]["slices_by_frame"][
        "0"
    ]["slices"] == [5]
    written = (tmp_path / "out/good.nii.gz").stat().st_mtime_ns
    write_segmentation(tmp_path / "labels/empty.nii.gz", sparse)
    cli("propagate", "slices", *folders, "--engine", "fast").ok()
    assert (tmp_path / "out/good.nii.gz").stat().st_mtime_ns == written


def test_after_an_upgrade_a_result_is_redone_unless_it_was_corrected(
    cine, cli, tmp_path, monkeypatch
):
    sparse, output = without_a_slice(cine[1]), tmp_path / "out.nii.gz"
    files = saved(tmp_path, cine[0], sparse)

    def run_as(version):
        for module in ("outputs", "propagation.files"):
            monkeypatch.setattr(f"nnunet_ext.{module}.__version__", version)
        cli("propagate", "slices", *files, "-o", output, "--engine", "fast").ok()
        return json.loads((tmp_path / "out.json").read_text())["provenance"]["version"]

    assert (run_as("1"), run_as("2")) == ("1", "2")
    write_segmentation(output, cine[1])
    assert run_as("3") == "2"
    np.testing.assert_array_equal(read_segmentation(output).labels, cine[1].labels)


def test_two_label_files_of_one_image_are_refused(cine, cli, tmp_path):
    write_series(tmp_path / "images/a.nii.gz", cine[0])
    for name in ("a.nii.gz", "a.nii"):
        write_segmentation(tmp_path / "labels" / name, without_a_slice(cine[1]))
    folders = tmp_path / "images", tmp_path / "labels", "-o", tmp_path / "out"
    cli("propagate", "slices", *folders).refused("labels of one image")
