"""What the package imports: its own folders in one direction, and only what it declares."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from conftest import REPOSITORY

PACKAGE = REPOSITORY / "nnunet_ext"


def imports():
    """Each file's name within the package, with each dotted name that it imports anywhere."""
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{file} has a relative import"
                start = [node.module] if isinstance(node, ast.ImportFrom) else []
                for alias in node.names:
                    yield file.relative_to(PACKAGE), ".".join([*start, alias.name])


def test_folders_import_only_from_those_above_them_in_the_manual():
    layout = (REPOSITORY / "docs/development.md").read_text().split("## Layout")[1].split("\n## ")
    order = re.findall(r"^\| `(\w+)` \|", layout[0], re.M)
    assert {file.parent.name for file in PACKAGE.glob("*/__init__.py")} <= set(order)
    rank = {folder: place for place, folder in enumerate(order)}
    upward = [
        f"{file} imports {name}"
        for file, name in imports()
        if name.startswith("nnunet_ext.")
        and file.as_posix() != "__init__.py"  # the public names, which it imports on demand
        and rank.get(name.split(".")[1], -1) > rank.get(file.parts[0], -1)
    ]
    assert not upward


def test_every_library_that_is_imported_is_declared_with_a_floor():
    def normal(name):
        return re.sub(r"[-_.]+", "-", name).lower()

    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    declared = {normal(re.match(r"([\w.-]+)>=", line)[1]) for line in project["dependencies"]}
    owners = packages_distributions() | {"ants": ["antspyx"]}  # which Python 3.14 lacks
    libraries = {name.split(".")[0] for _, name in imports()}
    libraries -= {*sys.stdlib_module_names, "nnunet_ext"}
    assert not [name for name in libraries if not declared & set(map(normal, owners[name]))]
