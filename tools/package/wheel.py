"""The tree as a wheel: python/ at the top, and the rest inside the package `weighpoint`."""

import base64
import hashlib
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from . import libraries
from .project import NAME, PROJECT, ROOT, VERSION, Build, files_under

INFO = f"{NAME}.dist-info"
# From weighpoint/bin to where NVIDIA's wheels put cuBLASLt, cuDNN and NCCL.
NVIDIA = ":".join(f"$ORIGIN/../../nvidia/{name}/lib" for name in ("cu13", "cudnn", "nccl"))


def _requirements() -> Iterator[str]:
    lines = (ROOT / "requirements-prepare.txt").read_text("utf-8").splitlines()
    for line in ["numpy>=1.26", *lines]:
        if line and not line.startswith("#"):
            yield f"Requires-Dist: {line}"
    for extra, requirements in PROJECT["optional-dependencies"].items():
        yield f"Provides-Extra: {extra}"
        yield from (f'Requires-Dist: {each}; extra == "{extra}"' for each in requirements)


def metadata() -> dict[str, str]:
    """The files of the .dist-info folder that need no build."""
    fields = [
        "Metadata-Version: 2.2",
        f"Name: {PROJECT['name']}",
        f"Version: {VERSION}",
        f"Summary: {PROJECT['description']}",
        f"Requires-Python: {PROJECT['requires-python']}",
        *(f"Classifier: {each}" for each in PROJECT["classifiers"]),
        *_requirements(),
        "Description-Content-Type: text/markdown",
    ]
    scripts = [f"{name} = {target}\n" for name, target in PROJECT["scripts"].items()]
    return {
        "METADATA": "\n".join([*fields, "", (ROOT / PROJECT["readme"]).read_text("utf-8")]),
        "entry_points.txt": "".join(["[console_scripts]\n", *scripts]),
    }


def _program(build: Build, tree: Path) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(tree / "bin/weighpoint", folder)
        build.tool("patchelf", "--force-rpath", "--add-rpath", NVIDIA, copy)
        return Path(copy).read_bytes()


def _members(build: Build, tree: Path, tag: str) -> Iterator[tuple[str, bytes]]:
    for path in files_under(tree / "python"):
        yield str(path.relative_to(tree / "python")), path.read_bytes()
    yield "weighpoint/bin/weighpoint", _program(build, tree)
    for folder in ("include", "lib", "share"):
        for path in files_under(tree / folder):
            yield f"weighpoint/{path.relative_to(tree)}", path.read_bytes()
    form = f"Wheel-Version: 1.0\nGenerator: weighpoint\nRoot-Is-Purelib: false\nTag: {tag}\n"
    for name, text in {**metadata(), "WHEEL": form}.items():
        yield f"{INFO}/{name}", text.encode()


def _add(wheel: zipfile.ZipFile, name: str, content: bytes) -> str:
    """Returns the member's line in RECORD."""
    member = zipfile.ZipInfo(name)
    member.external_attr = (0o100755 if content.startswith(b"\x7fELF") else 0o100644) << 16
    wheel.writestr(member, content, wheel.compression, compresslevel=3)
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def write(build: Build, tree: Path, folder: Path, *, compress: bool) -> Path:
    major, minor = libraries.oldest_glibc(build, tree)
    tag = f"py3-none-manylinux_{major}_{minor}_x86_64"  # ctypes needs no build for each Python
    target = folder / f"{NAME}-{tag}.whl"
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(target, "w", method) as wheel:
        record = [_add(wheel, name, content) for name, content in _members(build, tree, tag)]
        _add(wheel, f"{INFO}/RECORD", "".join([*record, f"{INFO}/RECORD,,\n"]).encode())
    return target
