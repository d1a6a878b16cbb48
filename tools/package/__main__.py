"""./run package"""

import argparse
import shutil
import sys
import tempfile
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
    add("--uncompressed", action="store_true", help="three times the size, in far less time")
    given = parser.parse_args()
    for names, known in ((given.kinds, KINDS), ((given.extras or "").split(","), EXTRAS)):
        for name in set(names) - {*known, ""}:
            parser.error(f"'{name}' is none of {', '.join(known)}")
    return given


def deliver(path: Path, folder: Path) -> Path:
    target = folder / path.name
    size = "" if path.is_dir() else f" ({path.stat().st_size / 1e6:.0f} MB)"
    if path.is_dir() and target.exists():
        shutil.rmtree(target)
    shutil.move(path, target)
    print(f"{target}{size}", flush=True)
    return target


def make(build: Build, given: argparse.Namespace, scratch: Path) -> None:
    """Delivers each package once it is finished, since a later one may fail."""
    kinds, compress = set(given.kinds or DEFAULT_KINDS), not given.uncompressed
    folder = given.to.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    staged = scratch / NAME
    tree.assemble(build, staged)
    has_cuda = tree.has_cuda(build, staged)
    if kinds != {"archive"}:
        packed = wheel.write(build, staged, scratch, compress=compress and "wheel" in kinds)
    if "wheel" in kinds:
        packed = deliver(packed, folder)
    if "archive" in kinds:
        whole = gpu_suite.add(build, staged, scratch / "with-suite") if has_cuda else staged
        deliver(archive.write(whole, scratch, compress=compress), folder)
    if kinds & {"image", "rootfs"}:
        extras = ("cuda" if has_cuda else "") if given.extras is None else given.extras
        root = image.write_root(build, packed, extras, scratch / f"{NAME}-rootfs")
        if "image" in kinds:
            deliver(image.write(build, root, scratch, compress=compress), folder)
        if "rootfs" in kinds:
            deliver(root, folder)


def main() -> None:
    given = parse()
    print(f"Packing {', '.join(given.kinds or DEFAULT_KINDS)} ...", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="weighpoint-package-") as scratch:
        make(Build(ROOT / ".env"), given, Path(scratch).resolve())


try:
    main()
except (Failure, OSError) as failure:
    sys.exit(f"package: {failure}")
except KeyboardInterrupt:
    sys.exit("package: interrupted")
