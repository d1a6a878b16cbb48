"""The licences of conda-forge's packages, from conda's records of them."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .project import Failure

INTRODUCTION = """\
These packages of conda-forge (https://conda-forge.org) are included, whole or in part. Their
recipes there lead to their sources. Libraries are linked dynamically, and may be replaced.
The folders here hold their licences. One package may name a GNU licence that another's holds.

"""


def _copy_texts(environment: Path, record: dict[str, Any], target: Path) -> None:
    """Most packages leave them in conda's cache, and GCC's install them."""
    cached = Path(record.get("extracted_package_dir", "/dev/null"), "info")
    if not cached.is_dir():
        raise Failure(
            f"conda's cache has lost the licence of {record['name']}, as after `conda clean`. "
            f"Delete {environment}/.stamp and try again: that fetches it anew"
        )
    if (cached / "licenses").is_dir():
        shutil.copytree(cached / "licenses", target, dirs_exist_ok=True)
    for name in record["files"]:
        if name.startswith("share/licenses/"):
            target.mkdir(exist_ok=True)
            shutil.copy(environment / name, target)


def collect(environment: Path, files: Iterable[Path] | None, folder: Path) -> None:
    """Adds those of the packages that own `files`, or else of all, and lists them in NOTICE."""
    wanted = None if files is None else {str(path) for path in files}
    folder.mkdir(parents=True, exist_ok=True)
    lines = []
    for path in sorted(environment.glob("conda-meta/*.json")):
        record = json.loads(path.read_bytes())
        if wanted is None or any(f"{environment}/{name}" in wanted for name in record["files"]):
            _copy_texts(environment, record, folder / record["name"])
            release = f"{record['version']}-{record['build']}"
            lines.append(f"{record['name']} {release}: {record.get('license')}\n")
    (folder / "NOTICE").write_text(INTRODUCTION + "".join(lines), "utf-8")
