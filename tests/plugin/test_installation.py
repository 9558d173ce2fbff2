"""The built wheel, in environments of its own."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import nnunetv2
import pytest
from conftest import REPOSITORY, SCRIPTS, command

from nnunet_ext.errors import InputError
from nnunet_ext.inference.bundled import BUNDLED_MODEL
from nnunet_ext.plugin.registry import HOOKS, NAMES
from nnunet_ext.workflows.demo import UNSEEN_SEED, demo
from nnunet_ext.workflows.phantom import Phantom


def run(*arguments, cwd="/"):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, REPOSITORY)
    return next(folder.iterdir())


@pytest.fixture
def python(tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    return tmp_path / "env/bin/python"


def site_of(python):
    return Path(run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"))


def test_wheel_holds_the_hooks_and_a_small_model(wheel):
    sizes = {member.filename: member.file_size for member in zipfile.ZipFile(wheel).infolist()}
    assert {f"nnunetv2/{hook}" for hook in HOOKS.values()} <= set(sizes)
    assert not any(name.startswith("nnunetv2/") and name.endswith("__init__.py") for name in sizes)
    assert 1e6 < sum(size for name, size in sizes.items() if "bundled_model/" in name) < 10e6


def test_doctor_finds_every_name():
    said = command("nnunet-ext", "doctor").ok()
    assert all(name in said for names in NAMES.values() for name in names)
    assert f"ok  bundled model: {BUNDLED_MODEL}, LV Dice 0." in said


def test_doctor_finds_a_damaged_model(tmp_path, monkeypatch):
    from nnunet_ext.inference import model_folder
    from nnunet_ext.workflows.doctor import check_bundled_model

    copy = shutil.copytree(BUNDLED_MODEL, tmp_path / "model")
    for file in copy.rglob("*.pth"):
        file.write_bytes(file.read_bytes()[:1000])
    monkeypatch.setattr(model_folder, "BUNDLED_MODEL", copy)
    check = check_bundled_model()
    assert "damaged" in check.found and check.fix.startswith("Reinstall")


def test_help_and_a_bad_path_import_nothing_heavy():
    script = (
        "import sys; from nnunet_ext.cli.main import main\n"
        "sys.argv = ['', 'analyze', 'nowhere', '-o', 'x']\n"
        "try: main()\n"
        "except SystemExit: print(sorted({'numpy', 'torch', 'pandas'} & set(sys.modules)))"
    )
    assert run(sys.executable, "-c", script) == "[]"


def test_editable_nnunet_survives_our_install_and_uninstall(wheel, python, tmp_path):
    clone = tmp_path / "clone"
    shutil.copytree(
        nnunetv2.__path__[0],
        clone / "nnunetv2",
        ignore=shutil.ignore_patterns("nnunet_ext*", "__pycache__"),
    )
    (clone / "pyproject.toml").write_text('[project]\nname = "nnunetv2"\nversion = "2.8.1"\n')
    run(python, "-m", "pip", "install", "--no-deps", "-e", clone)
    where = python, "-c", "import nnunetv2.paths; print(nnunetv2.__path__[0])"
    run(python, "-m", "pip", "install", "--no-deps", wheel)
    assert run(*where) == str(clone / "nnunetv2")
    run(python, "-c", "from nnunet_ext.plugin.installation import register; register()")
    assert all((clone / "nnunetv2" / hook).exists() for hook in HOOKS.values())
    run(python, "-m", "pip", "uninstall", "-y", "nnunet-ext")
    assert run(*where) == str(clone / "nnunetv2")
    assert not (site_of(python) / "nnunetv2").exists()
    orphan = (
        "from nnunetv2.imageio import nnunet_ext_readers as hook; print(hasattr(hook, 'CineIO'))"
    )
    assert run(python, "-c", orphan) == "False"


def test_installed_wheel_runs_the_demo(wheel, python, tmp_path):
    run(python, "-m", "pip", "install", "--no-deps", wheel)
    # The dependencies are borrowed from this environment, nnU-Net's scripts included.
    (site_of(python) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shim = Path(sysconfig.get_path("purelib"), "distutils-precedence.pth")  # nnU-Net needs it
    shutil.copy(shim, site_of(python))
    for script in SCRIPTS.glob("nnUNetv2_*"):
        Path(shutil.copy(script, python.parent)).write_text(f"#!{python}\n{script.read_text()}")
    assert run(python, "-c", "import nnunet_ext; print(nnunet_ext.__file__)").startswith(
        str(tmp_path)
    )
    said = run(python.with_name("nnunet-ext"), "demo", cwd=tmp_path)
    assert "synthetic" in said
    assert float(re.search(r"Dice lv ([\d.]+)", said)[1]) > 0.93
    result = tmp_path / "demo/result"
    reported = json.loads((result / "metrics.json").read_text())["lv_ef_percent"]
    assert reported == pytest.approx(100 * Phantom(UNSEEN_SEED).heart.ejection_fraction, abs=5)
    assert (result / "report.html").exists()

    (plans,) = tmp_path.glob("demo/nnUNet_preprocessed/*/*Plans.json")
    plans.write_text("my own")
    with pytest.raises(InputError, match=r"Plans\.json was changed"):
        demo("cine", tmp_path / "demo")
    assert plans.read_text() == "my own"
