"""The suite's pieces: what each runs, and why one cannot run here."""

import ast
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from tests.benchmarks.gpu import CASES
from tests.gpu.suite.programs import find_tests

ROOT = Path(__file__).resolve().parents[3]
GROUPS = {"tests": ["c", "python", "sanitizer"], "benchmarks": ["bench"]}
# Some tests ask for too much memory on purpose. Races are sought only in our own kernels, which
# are all in unnamed namespaces, since cuBLASLt's are reported too.
SANITIZER_TOOLS = {
    "memcheck": ["--report-api-errors", "no"],
    "synccheck": [],
    "racecheck": ["--kernel-name", "kns=_GLOBAL__N_"],
}


@dataclass(frozen=True)
class Piece:
    kind: str
    name: str
    command: list[str]
    limit_seconds: float
    obstacle: str = ""  # why it is skipped
    variables: dict[str, str] = field(default_factory=dict)


def _imports(path: Path) -> Iterator[str]:
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _needs(path: Path) -> set[str]:
    """The packages that loading a test file takes."""
    waiting = [path, *(ROOT / folder / "conftest.py" for folder in path.relative_to(ROOT).parents)]
    seen, packages = set(), {"pytest"}
    while waiting:
        source = waiting.pop()
        if source in seen or not source.exists():
            continue
        seen.add(source)
        for module in _imports(source):
            packages.add(module.partition(".")[0])
            waiting.append(ROOT / f"{module.replace('.', '/')}.py")
    return packages


def _lacking(packages: set[str]) -> str:
    missing = sorted(name for name in packages if not importlib.util.find_spec(name))
    return f"this Python lacks {', '.join(missing)}" if missing else ""


def _find_sanitizer() -> str | None:
    toolkits = [os.environ.get("CUDA_HOME"), "/usr/local/cuda"]
    folders = [os.environ.get("PATH", ""), *(f"{each}/bin" for each in toolkits if each)]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def _c_pieces(binaries: Path, rehearses: bool) -> Iterator[Piece]:
    for path in find_tests(binaries):
        piece = Piece("c", path.name, [str(path)], 180)
        twin = path.with_name(f"emulated_{path.name}")
        if rehearses and twin.exists():
            libraries = binaries / "tests/kernels/cuda/emulator"
            variables = {
                "CMOCKA_SKIP_FILTER": "test_large*",
                "WEIGHPOINT_CUDA_LIBRARIES": str(libraries),
            }
            piece = replace(piece, command=[str(twin)], variables=variables)
        yield piece


def _sanitizer_pieces(binaries: Path) -> Iterator[Piece]:
    sanitizer = _find_sanitizer()
    obstacle = "" if sanitizer else "compute-sanitizer is not on PATH or in the toolkit's folder"
    for tool, options in SANITIZER_TOOLS.items():
        for path in find_tests(binaries):
            command = [
                str(sanitizer),
                "--tool",
                tool,
                "--error-exitcode",
                "99",
                *options,
                str(path),
            ]
            variables = {"CMOCKA_SKIP_FILTER": "test_large*"}
            yield Piece("sanitizer", f"{tool}-{path.name}", command, 300, obstacle, variables)


def _python_pieces() -> Iterator[Piece]:
    """A file that asks for a GPU runs whole. Where its fixtures do, its `cuda` cases run."""
    for path in sorted(ROOT.glob("tests/**/test_*.py")):
        text, fixtures = path.read_text("utf-8"), path.with_name("conftest.py")
        if "cuda.is_available()" in text:
            choice = []
        elif (
            re.search(r"def test_\w+\([^)]*\b(device|gpu)\b", text)
            and fixtures.exists()
            and "cuda.is_available()" in fixtures.read_text("utf-8")
        ):
            choice = ["-k", "cuda"]
        else:
            continue
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            *choice,
            str(path),
        ]
        name = f"{path.parent.name}-{path.stem}"
        yield Piece("python", name, command, 400, _lacking(_needs(path)))


def list_pieces(binaries: Path, rehearses: bool) -> list[Piece]:
    """What tells the most in the least time comes first."""
    command = [sys.executable, "-m", "tests.benchmarks", "gpu", *(["--rehearse"] * rehearses)]
    obstacle = _lacking({"torch", "numpy"})
    benchmarks = (Piece("bench", case, [*command, case], 570, obstacle) for case in CASES)
    return [
        *_c_pieces(binaries, rehearses),
        *_python_pieces(),
        *benchmarks,
        *_sanitizer_pieces(binaries),
    ]


def choose(pieces: list[Piece], names: list[str]) -> list[Piece]:
    """By group, kind or name. An unknown one is a KeyError."""
    chosen = set()
    for name in names:
        found = {
            each.name
            for each in pieces
            if name == each.name or each.kind in GROUPS.get(name, [name])
        }
        if not found:
            raise KeyError(name)
        chosen |= found
    return [each for each in pieces if each.name in chosen or not names]
