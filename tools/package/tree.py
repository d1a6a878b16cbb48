"""The relocatable tree, from which each package is made: bin, lib, include, python and share."""

import re
import shutil
from pathlib import Path

from . import libraries, licenses
from .project import ROOT, Build, sources

# Places in the tree, and Bazel's outputs for them. The library is first so that its gRPC, which
# loads beside any C++ library, serves the program too.
BINARIES = {
    "lib/libweighpoint.so": "services/client/libweighpoint.so",
    "lib/libweighpoint_numpy.so": "services/client/libweighpoint_numpy.so",
    "lib/libweighpoint_rank.so": "services/hosted/libweighpoint_rank.so",
    "bin/weighpoint": "services/cli/weighpoint",
}
PYTHON = Path("services/client/python")
SHARE = Path("share/weighpoint")
# The manual, and the C sources, which are the built-in job's text.
SHARED = ["README.md", "docs", "examples", "proto/**/*.proto"]
SHARED += [f"{folder}/**/*.[ch]" for folder in ("kernels", "storage", "services")]
CUDA_NOTICE = """
The program holds NVIDIA's CUDA runtime, under the CUDA Toolkit's licence:
https://docs.nvidia.com/cuda/eula
"""


def put(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def has_cuda(build: Build, tree: Path) -> bool:
    return ".nv_fatbin" in build.tool("readelf", "--sections", "--wide", tree / "bin/weighpoint")


def _add_development_files(build: Build, tree: Path) -> None:
    put(ROOT / "services/client/weighpoint.h", tree / "include/weighpoint.h")
    text = build.output("services/client/weighpoint.pc").read_text("utf-8")
    text = re.sub(r"(?m)^libdir=.*", "libdir=${pcfiledir}/..", text)
    text = re.sub(r"(?m)^includedir=.*", "includedir=${pcfiledir}/../../include", text)
    (tree / "lib/pkgconfig").mkdir()
    (tree / "lib/pkgconfig/weighpoint.pc").write_text(text, "utf-8")


def assemble(build: Build, tree: Path) -> None:
    binaries = {Path(place): build.output(name) for place, name in BINARIES.items()}
    origins = libraries.bundle(build, tree, binaries)
    licenses.collect(build.environment("c"), origins, tree / SHARE / "licenses")
    if has_cuda(build, tree):
        with (tree / SHARE / "licenses/NOTICE").open("a", encoding="utf-8") as notice:
            notice.write(CUDA_NOTICE)
    _add_development_files(build, tree)
    for path in sources([str(PYTHON)]):
        put(ROOT / path, tree / "python" / path.relative_to(PYTHON))
    for path in sources(SHARED):
        put(ROOT / path, tree / SHARE / path)
