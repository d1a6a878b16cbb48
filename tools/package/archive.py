"""The tree as a .tar.xz that runs wherever it is unpacked."""

import os
from pathlib import Path

from .project import NAME, call


def write(tree: Path, folder: Path, *, compress: bool) -> Path:
    target = folder / f"{NAME}-linux-x86_64.tar{'.xz' * compress}"
    link = tree / "python/weighpoint/lib"  # where the wheel has the libraries
    link.symlink_to("../../lib")
    options = ["--owner=0", "--group=0", "--numeric-owner", "--mode=go-w,a+rX", "--sort=name"]
    if compress:
        # The window spans several test programs, which hold the same CUDA kernels.
        xz = f"xz --lzma2=preset=2,dict=16MiB --threads={os.cpu_count()}"
        options.append(f"--use-compress-program={xz}")
    call("tar", *options, "-cf", target, "-C", tree.parent, tree.name)
    link.unlink()
    return target
