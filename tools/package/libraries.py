"""Copies programs and libraries with all that they need, so that they run from any folder.

The libraries of the conda environment go to lib/private under names of their own. A process has one
library of each name, so Python's `ssl` would otherwise get our OpenSSL, or we would get its.
"""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .project import Build, Failure, call

PRIVATE = Path("lib/private")
PREFIX = "libweighpoint_"
# A process must have one of each, so these keep their names, and give way to any that it has.
RUNTIMES = {"libstdc++.so.6", "libgcc_s.so.1", "libgomp.so.1"}
# Loaded at run time, by services/base/deferred.h, so ldd does not list them.
DEFERRED = ["libdnnl.so.3", "libmicrohttpd.so.12"]


def private_name(name: str) -> str:
    """libgrpc.so.53 is libweighpoint_grpc.so, as in services/client/private_grpc."""
    if name in RUNTIMES or name.startswith(PREFIX):
        return name
    return PREFIX + name.removeprefix("lib").partition(".so")[0] + ".so"


def replace_path(content: bytes, old: Path, new: str) -> bytes:
    """Slashes make up the length, so that no offset in a binary file moves."""
    before = os.fsencode(old)
    head, tail = os.path.split(os.fsencode(new))
    if len(new) > len(before):
        raise Failure(f"the path {old} is shorter than {new}: build in a deeper folder")
    return content.replace(before, head.ljust(len(before) - len(tail), b"/") + tail)


def find_needs(build: Build, path: Path) -> dict[str, Path]:
    """The libraries that a file loads, by name, but for the system's."""
    listing = call("ldd", path, environment={"LD_LIBRARY_PATH": "", "LD_PRELOAD": ""})
    if missing := re.search(r"(\S+) => not found", listing):
        raise Failure(f"{path} needs {missing[1]}, which was not found")
    needs = {name: Path(place).resolve() for name, place in re.findall(r"(\S+) => (/\S+)", listing)}
    return {
        name: place
        for name, place in needs.items()
        if name.startswith(PREFIX) or place.is_relative_to(build.environment("c"))
    }


def copy(build: Build, source: Path, tree: Path, place: Path, names: dict[str, str]) -> None:
    target = tree / place
    target.parent.mkdir(parents=True, exist_ok=True)
    # Stripping comes first, because strip can damage what patchelf has rearranged.
    build.tool("strip", "--strip-unneeded", source, "-o", target)
    target.chmod(0o755)
    needed = build.tool("patchelf", "--print-needed", target).split()
    renamed = [name for name in needed if names.get(name, name) != name]
    changes = [word for name in renamed for word in ("--replace-needed", name, names[name])]
    if ".so" in place.name:
        changes += ["--set-soname", place.name]
    search = f"$ORIGIN/{os.path.relpath(PRIVATE, place.parent)}"
    build.tool("patchelf", "--force-rpath", "--set-rpath", search, target)
    if changes:
        build.tool("patchelf", *changes, target)
    # OpenSSL and others load settings and plug-ins from where they were installed. Once that
    # folder is gone, anyone might make it again. Nothing can be made under /dev/null.
    target.write_bytes(replace_path(target.read_bytes(), build.environment("c"), "/dev/null"))


def bundle(build: Build, tree: Path, files: dict[Path, Path]) -> set[Path]:
    """Copies `files` to their places in the tree, and returns the libraries that they need.

    Of two libraries with one private name, the one that an earlier file loads serves both.
    """
    places = dict(files)
    names: dict[str, str] = {}
    origins: set[Path] = set()
    deferred = {name: (build.environment("c") / "lib" / name).resolve() for name in DEFERRED}
    linked = (find_needs(build, source) for source in [*files.values(), *deferred.values()])
    for needs in [*linked, deferred]:
        for name, path in needs.items():
            names[name] = private_name(name)
            if not (tree / PRIVATE / names[name]).exists():
                places.setdefault(PRIVATE / names[name], path)
            origins.add(path)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda place: copy(build, places[place], tree, place, names), places))
    return origins


def oldest_glibc(build: Build, tree: Path) -> tuple[int, int]:
    """The oldest version of glibc that has every function that the tree's binaries call."""
    binaries = [*tree.glob("bin/*"), *tree.glob("lib/**/*.so*")]
    listing = build.tool("readelf", "--version-info", *binaries)
    return max((int(a), int(b)) for a, b in re.findall(r"Name: GLIBC_(\d+)\.(\d+)", listing))
