"""The build backend (PEP 517) that lets pip install from a checkout or a git URL.

The setting `built=DIR` packs what a checkout's .env holds already, and builds nothing.
"""

import io
import platform
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import tree, wheel
from .project import NAME, ROOT, Build, Failure, sources

Settings = dict[str, str] | None

# By name, since a checkout may hold its user's data and keys too.
SOURCES = ["run", "README.md", "BUILD", "WORKSPACE", ".bazelrc", ".bazelignore", "pyproject.toml"]
SOURCES += ["environment.yml", "requirements*.txt", "deploy", "docs", "examples", "kernels"]
SOURCES += ["proto", "services", "storage", "tests", "tools"]


@contextmanager
def _built(settings: Settings) -> Iterator[Build]:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise Failure("it builds on x86-64 Linux only")
    if settings and "built" in settings:
        yield Build(Path(settings["built"]))
        return
    folder = ROOT / ".env"
    is_fresh = not folder.exists()
    try:
        if subprocess.run(["bash", ROOT / "run", "build"]).returncode:
            raise Failure("it could not be built from source; the cause is above")
        yield Build(folder)
    finally:
        if is_fresh and (folder / "c/.stamp").exists():  # pip will delete the folder
            subprocess.run(["bash", ROOT / "run", "bazel", "shutdown"])
            subprocess.run(["chmod", "-R", "u+w", folder / "c/share/bazel"])


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    try:
        with _built(config_settings) as build, tempfile.TemporaryDirectory() as folder:
            tree.assemble(build, Path(folder))
            return wheel.write(build, Path(folder), Path(wheel_directory), compress=True).name
    except Failure as failure:
        sys.exit(f"weighpoint: {failure}")


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: Settings = None
) -> str:
    folder = Path(metadata_directory, wheel.INFO)
    folder.mkdir()
    for name, text in wheel.metadata().items():
        (folder / name).write_text(text, "utf-8")
    return folder.name


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    target = Path(sdist_directory, f"{NAME}.tar.gz")
    with tarfile.open(target, "w:gz") as archive:
        for path in sources(SOURCES):
            archive.add(ROOT / path, f"{NAME}/{path}")
        content = wheel.metadata()["METADATA"].encode()
        member = tarfile.TarInfo(f"{NAME}/PKG-INFO")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return target.name
