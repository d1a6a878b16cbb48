"""The image: glibc and Python from conda-forge, with the wheel installed, on no base image."""

import os
import shutil
import tempfile
from pathlib import Path

from . import libraries, licenses
from .project import NAME, ROOT, VERSION, Build, call
from .tree import put

PREFIX = "/opt/python"
SYSROOT = "x86_64-conda-linux-gnu/sysroot"
# Of the conda environment, what only compilers, terminals and readers use.
UNUSED = ["conda-meta", "include", "man", "doc", "info", "locale", "terminfo", "*.a", "x86_64-*"]
UNUSED += ["compiler_compat", ".stamp"]
FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nweighpoint:x:65532:65532::/work:/bin/sh\n",
    "etc/group": "root:x:0:\nweighpoint:x:65532:\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "etc/ld.so.conf": "include /etc/ld.so.conf.d/*.conf\n",  # for NVIDIA's container runtime
}
LINKS = {
    "bin": "usr/bin",
    "lib64": "usr/lib64",
    "usr/bin/sh": f"../..{PREFIX}/bin/bash",
    "usr/bin/bash": f"../..{PREFIX}/bin/bash",
    "usr/bin/env": f"../..{PREFIX}/bin/env",
    "etc/ssl/certs/ca-certificates.crt": f"../../..{PREFIX}/ssl/cacert.pem",
}


def _add_system(build: Build, root: Path) -> None:
    sysroot = build.environment("c") / SYSROOT
    shutil.copytree(sysroot / "lib64", root / "usr/lib64", symlinks=True)
    shutil.copytree(sysroot / "usr/lib/locale/C.utf8", root / "usr/lib/locale/C.utf8")
    put(sysroot / "sbin/ldconfig", root / "sbin/ldconfig")
    (root / "sbin/ldconfig").chmod(0o755)
    glibc = [sysroot / "lib64/libc.so.6"]
    licenses.collect(build.environment("c"), glibc, root / "usr/share/licenses")
    for folder in ("dev", "proc", "sys", "tmp", "work", "usr/bin", "etc/ssl/certs"):
        (root / folder).mkdir(parents=True)
    for name, text in FILES.items():
        (root / name).write_text(text, "utf-8")
    for name, target in LINKS.items():
        (root / name).symlink_to(target)


def _relocate(prefix: Path, origins: list[Path]) -> None:
    for path in prefix.rglob("*"):
        if path.is_symlink() or not path.is_file():
            continue
        content = before = path.read_bytes()
        for origin in origins:
            content = libraries.replace_path(content, origin, PREFIX)
        if content != before:
            path.chmod(path.stat().st_mode | 0o200)
            path.write_bytes(content)


def _add_python(build: Build, root: Path, requirement: str) -> None:
    environment, prefix = build.environment("image"), Path(f"{root}{PREFIX}")

    def unused(folder: str, names: list[str]) -> set[str]:
        is_near_top = len(Path(folder).relative_to(environment).parts) < 2
        return shutil.ignore_patterns(*UNUSED)(folder, names) if is_near_top else set()

    shutil.copytree(environment, prefix, symlinks=True, ignore=unused)
    licenses.collect(environment, None, prefix / "share/licenses")
    # With -I, pip takes nothing of the builder's own as installed.
    call(prefix / "bin/python3", "-I", "-m", "pip", "install", "--quiet", requirement)
    for record in prefix.glob(f"lib/python*/site-packages/{NAME}.dist-info/direct_url.json"):
        record.unlink(missing_ok=True)
    _relocate(prefix, [prefix, environment])
    # Any manylinux wheel may count on the system for these.
    (private,) = prefix.glob(f"lib/python*.??/site-packages/weighpoint/{libraries.PRIVATE}")
    for path in [*(private / name for name in libraries.RUNTIMES), prefix / "lib/libz.so.1"]:
        (root / "usr/lib64" / path.name).symlink_to(f"../../{path.relative_to(root)}")


def write_root(build: Build, wheel: Path, extras: str, root: Path) -> Path:
    """The folder that deploy/Containerfile takes as its context."""
    _add_system(build, root)
    _add_python(build, root, f"{wheel}[{extras}]" if extras else str(wheel))
    call("chmod", "-R", "u+w,go-w,a+rX", root)
    for folder in ("tmp", "work"):
        (root / folder).chmod(0o1777)
    return root


def _as_root(scratch: str) -> list[str]:
    """By itself buildah would need newuidmap and a range of ids, yet the files are all root's."""
    if not (user := os.geteuid()):
        return []
    variables = [f"_CONTAINERS_ROOTLESS_UID={user}", f"XDG_RUNTIME_DIR={scratch}"]
    variables += ["_CONTAINERS_USERNS_CONFIGURED=done"]
    return ["unshare", "--map-root-user", "--mount", "env", *variables]


def write(build: Build, root: Path, folder: Path, *, compress: bool) -> Path:
    tools = build.environment("deploy")
    target = folder / f"{NAME}-image.tar"
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        # A store of its own, of plain folders: it needs no mounts, and leaves the user's alone.
        store = ["--root", f"{scratch}/root", "--runroot", f"{scratch}/run", "--storage-driver=vfs"]
        call(
            *_as_root(scratch),
            tools / "bin/buildah",
            *(*store, "build", "--quiet", "--pull=never"),
            *("--isolation=chroot", f"--disable-compression={str(not compress).lower()}"),
            *("--signature-policy", f"{tools}/etc/containers/policy.json"),
            *("--file", f"{ROOT}/deploy/Containerfile", "--build-arg", f"VERSION={VERSION}"),
            *("--tag", f"oci-archive:{target}:localhost/weighpoint:{VERSION}"),
            root,
            environment={"CONTAINERS_HELPER_BINARY_DIR": f"{tools}/lib/podman", "TMPDIR": scratch},
        )
    return target
