"""The GPU's tests and benchmarks, which only the archive has. See docs/gpu-testing.md."""

import os
import runpy
import shutil
from pathlib import Path

from . import libraries, licenses
from .project import ROOT, Build, sources
from .tree import SHARE, put

PROGRAMS = Path("lib/gpu-suite")  # laid out like Bazel's outputs
SOURCES = ["pyproject.toml", "tests/**/*.py", "tests/kernels/update/*.json"]


def _add_programs(build: Build, tree: Path) -> None:
    listing = runpy.run_path(str(ROOT / "tests/gpu/suite/programs.py"))
    outputs = build.folder / "bin"
    tests = (str(path.relative_to(outputs)) for path in listing["find_tests"](outputs))
    files = {PROGRAMS / name: build.output(name) for name in [listing["ATTENTION"], *tests]}
    origins = libraries.bundle(build, tree, files)
    licenses.collect(build.environment("c"), origins, tree / PROGRAMS / "licenses")


def add(build: Build, tree: Path, folder: Path) -> Path:
    """A copy of the tree in `folder`, with the suite."""
    copy = folder / tree.name
    shutil.copytree(tree, copy, symlinks=True, copy_function=os.link)
    _add_programs(build, copy)
    for path in sources(SOURCES):
        put(ROOT / path, copy / SHARE / path)
    (copy / SHARE / "tests/__init__.py").touch()  # or any installed `tests` would hide it
    shutil.copy(ROOT / "tests/gpu/suite/weighpoint-gpu-suite", copy / "bin")
    return copy
