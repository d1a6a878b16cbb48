"""Runs a piece, judges what it printed, and keeps the results in a folder."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from tests.gpu.suite.pieces import ROOT, Piece

BAD = ("FAILED", "TIMED OUT")


@dataclass(frozen=True)
class Result:
    state: str  # passed, measured, rehearsed, skipped, or one of BAD
    detail: str
    seconds: float
    host: str

    def __str__(self) -> str:
        return f"{self.state} in {self.seconds:.0f} s" + (f": {self.detail}" if self.detail else "")


def _execute(
    piece: Piece, variables: dict[str, str], log: Path, scratch: Path | None
) -> int | None:
    """Its exit status, or None past its limit. Neither a process nor a file of it is left."""
    with (
        tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder,
        log.open("wb") as output,
        subprocess.Popen(
            piece.command,
            cwd=ROOT,
            env=variables | piece.variables | {"TMPDIR": folder},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        try:
            return process.wait(piece.limit_seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _count_cases(piece: Piece, said: str) -> tuple[int, int, list[str]]:
    """Those that passed, those that were skipped, and the reasons that were given."""
    if piece.kind == "python":
        last = said.strip().rpartition("\n")[2]
        passed, skipped = (
            sum(map(int, re.findall(rf"(\d+) {word}", last))) for word in ("passed", "skipped")
        )
        return passed, skipped, re.findall(r"(?m)^SKIPPED \[\d+\] \S+ (.*)", said)
    skips = set(re.findall(r"(?m)^\[  SKIPPED \] (\w+)$", said))
    reasons = re.findall(r"(?m)^([^\[\n].*)\n\[  SKIPPED \] \w+$", said)
    return said.count("[       OK ]"), len(skips), reasons


def judge(piece: Piece, status: int | None, said: str) -> tuple[str, str]:
    if status is None:
        return "TIMED OUT", f"see {piece.name}.log"
    if status:
        return "FAILED", f"status {status}, see {piece.name}.log"
    if piece.kind == "bench":
        if "nothing is measured" in said:
            return "skipped", "PyTorch sees no GPU"
        if "--rehearse" in piece.command:
            return "rehearsed", ""
        return "measured", f"targets: {said.count('met)')} met, {said.count('MISSED)')} MISSED"
    passed, skipped, reasons = _count_cases(piece, said)
    detail = f"{passed} passed, {skipped} skipped"
    return "passed" if passed else "skipped", "; ".join([detail, *sorted(set(reasons))])


@dataclass(frozen=True)
class Folder:
    """NAME.log and NAME.json for each piece, from any number of runs, and summary.md for all."""

    path: Path

    def find(self, piece: Piece) -> Result | None:
        record = self.path / f"{piece.name}.json"
        return Result(**json.loads(record.read_bytes())) if record.exists() else None

    def forget(self, piece: Piece) -> None:
        (self.path / f"{piece.name}.json").unlink(missing_ok=True)

    def _log(self, piece: Piece) -> str:
        return (self.path / f"{piece.name}.log").read_text("utf-8", "replace")

    def run(
        self, piece: Piece, variables: dict[str, str], scratch: Path | None, host: str
    ) -> Result:
        record, log = (self.path / f"{piece.name}.{ending}" for ending in ("json", "log"))
        log.write_bytes(b"")
        start = time.monotonic()
        if piece.obstacle:
            state, detail = "skipped", piece.obstacle
        else:
            state, detail = judge(piece, _execute(piece, variables, log, scratch), self._log(piece))
        result = Result(state, detail, time.monotonic() - start, host)
        record.write_text(json.dumps(asdict(result)))
        return result

    def summarize(self, pieces: list[Piece]) -> Path:
        results = [(piece, self.find(piece)) for piece in pieces]
        lines = ["# Weighpoint's GPU suite", ""]
        lines += sorted({f"- {result.host}" for _, result in results if result})
        lines += ["", "| piece | result |", "| --- | --- |"]
        lines += [f"| {piece.name} | {result or 'not run'} |" for piece, result in results]
        for piece, result in results:
            if (
                result
                and result.state != "skipped"
                and (piece.kind == "bench" or result.state in BAD)
            ):
                lines += [
                    "",
                    f"## {piece.name}",
                    "",
                    result.host,
                    "",
                    "```",
                    self._log(piece)[-4000:].strip(),
                    "```",
                ]
        summary = self.path / "summary.md"
        summary.write_text("\n".join([*lines, ""]), "utf-8")
        return summary
