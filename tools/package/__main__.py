"""./run package"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import archive, gpu_suite, image, tree, wheel
from .project import NAME, PROJECT, ROOT, Build, Failure

DEFAULT_KINDS = ["wheel", "archive", "image"]
KINDS = [*DEFAULT_KINDS, "rootfs"]
EXTRAS = list(PROJECT["optional-dependencies"])


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./run package", description="See docs/install.md.")
    add = parser.add_argument
    add("kinds", nargs="*", metavar="KIND", help=f"{', '.join(KINDS)}; by default the first three")
    add("--extras", help=f"for the image, of {','.join(EXTRAS)}; by default cuda if it is built in")
    add("--to", type=Path, default=ROOT / "dist", metavar="DIR", help="by default dist/")
    given = parser.parse_args()
    for names, known in ((given.kinds, KINDS), ((given.extras or "").split(","), EXTRAS)):
        for name in set(names) - {*known, ""}:
            parser.error(f"'{name}' is none of {', '.join(known)}")
    return given


def make(build: Build, kinds: set[str], extras: str | None, scratch: Path) -> Iterator[Path]:
    """Each package, as it is finished."""
    staged = scratch / NAME
    tree.assemble(build, staged)
    if "archive" in kinds:
        has_cuda = tree.has_cuda(build, staged)
        whole = gpu_suite.add(build, staged, scratch / "with-suite") if has_cuda else staged
        yield archive.write(whole, scratch)
    if kinds == {"archive"}:
        return
    packed = wheel.write(build, staged, scratch)
    if kinds & {"image", "rootfs"}:
        if extras is None:
            extras = "cuda" if tree.has_cuda(build, staged) else ""
        root = image.write_root(build, packed, extras, scratch / f"{NAME}-rootfs")
        if "image" in kinds:
            yield image.write(build, root, scratch)
        if "rootfs" in kinds:
            yield root
    if "wheel" in kinds:
        yield packed


def main() -> None:
    given = parse()
    folder = given.to.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    kinds = set(given.kinds or DEFAULT_KINDS)
    with tempfile.TemporaryDirectory(prefix="weighpoint-package-") as scratch:
        for path in make(Build(ROOT / ".env"), kinds, given.extras, Path(scratch).resolve()):
            target = folder / path.name
            size = "" if path.is_dir() else f" ({path.stat().st_size / 1e6:.0f} MB)"
            if path.is_dir() and target.exists():
                shutil.rmtree(target)
            shutil.move(path, target)
            print(f"{target}{size}", flush=True)


try:
    main()
except (Failure, OSError) as failure:
    sys.exit(f"package: {failure}")
