"""What is packed: the sources, what pyproject.toml says of them, and a build of them."""

import os
import subprocess
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
VERSION: str = PROJECT["version"]
NAME = f"weighpoint-{VERSION}"


class Failure(Exception):
    """Its message is all that the user needs."""


def call(*words: str | Path, environment: dict[str, str] | None = None) -> str:
    """A program's output."""
    variables = {**os.environ, "LC_ALL": "C.UTF-8", **(environment or {})}
    try:
        result = subprocess.run(words, env=variables, capture_output=True, encoding="utf-8")
    except OSError as error:
        raise Failure(f"cannot run {words[0]}: {error.strerror}") from None
    if result.returncode:
        raise Failure(f"{' '.join(map(str, words[:4]))} ... failed:\n{result.stderr}")
    return result.stdout


def files_under(folder: Path) -> Iterator[Path]:
    """Sorted, and without Python's caches."""
    paths = sorted(folder.rglob("*"))
    return (path for path in paths if path.is_file() and "__pycache__" not in path.parts)


def sources(patterns: Iterable[str]) -> Iterator[Path]:
    """The files that match, and those in the folders that do, relative to the root."""
    for match in sorted({path for pattern in patterns for path in ROOT.glob(pattern)}):
        for path in files_under(match) if match.is_dir() else [match]:
            yield path.relative_to(ROOT)


@dataclass(frozen=True)
class Build:
    """A folder like the .env that ./run fills."""

    folder: Path

    def environment(self, name: str) -> Path:
        return (self.folder / name).resolve()

    def output(self, name: str) -> Path:
        path = self.folder / "bin" / name
        if not path.exists():
            raise Failure(f"{path} has not been built")
        return path.resolve()

    def tool(self, name: str, *words: str | Path) -> str:
        """Runs patchelf, or one of the binutils."""
        prefix = "" if name == "patchelf" else "x86_64-conda-linux-gnu-"
        return call(self.environment("c") / "bin" / (prefix + name), *words)
