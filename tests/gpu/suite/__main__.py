"""weighpoint-gpu-suite, and ./run gpu-suite"""

import argparse
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from tests.gpu.suite.pieces import Piece, choose, list_pieces
from tests.gpu.suite.programs import ATTENTION
from tests.gpu.suite.results import BAD, Folder

REHEARSAL = "A rehearsal without a GPU, which shows only that the scripts work."
PATIENCE = 3  # without --minutes, a piece gets so many times its limit


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "weighpoint-gpu-suite",
        description="Runs the GPU's tests and benchmarks, and writes summary.md.",
    )
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        metavar="NAME",
        help="tests, benchmarks, or a kind or a piece of --list; by default all",
    )
    add("--out", type=Path, metavar="DIR", help="for logs and the summary; it gathers several runs")
    add("--list", action="store_true", help="shows the pieces, and which cannot run here")
    add(
        "--minutes",
        type=float,
        default=math.inf,
        metavar="N",
        help="ends within this time; run it again to go on",
    )
    add("--again", action="store_true", help="first drops the chosen pieces' results in DIR")
    add("--limit", type=float, metavar="SECONDS", help="for each piece, in place of its own")
    add("--scratch", type=Path, metavar="DIR", help="for models and stores; by default $TMPDIR")
    add("--rehearse", action="store_true", help="tries the scripts at toy size, without a GPU")
    return parser


def find_variables() -> dict[str, str]:
    """Workers get this Python, and the loader looks where its wheels have NVIDIA's libraries."""
    files = (
        path
        for folder in sys.path
        for name in ("cublasLt", "cudnn_graph", "nccl")
        for path in Path(folder).glob(f"nvidia/*/lib/lib{name}.so.*")
    )
    libraries = [os.environ.get("LD_LIBRARY_PATH"), *sorted({str(path.parent) for path in files})]
    return dict(
        os.environ,
        LD_LIBRARY_PATH=os.pathsep.join(filter(None, libraries)),
        PYTHONUNBUFFERED="1",
        WEIGHPOINT_PYTHON=sys.executable,
    )


def describe_gpu(binaries: Path, variables: dict[str, str]) -> str:
    """Ends the program, with Weighpoint's own reason, if it cannot use one."""
    probe = subprocess.run(
        [binaries / ATTENTION, *"111181"], env=variables, capture_output=True, text=True
    )
    if probe.returncode:
        sys.exit(
            f"gpu-suite: nothing was run: {probe.stderr.removeprefix('attention_time: ').strip()}"
        )
    if not shutil.which("nvidia-smi"):
        return "A GPU, with no nvidia-smi to name it"
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    return "; ".join(subprocess.run(query, capture_output=True, text=True).stdout.splitlines())


def limit_of(piece: Piece, options: argparse.Namespace) -> float:
    own = piece.limit_seconds * (PATIENCE if options.minutes == math.inf else 1)
    return float(min(options.limit or own, 0.95 * 60 * options.minutes))


def run_pieces(
    pieces: list[Piece], folder: Folder, options: argparse.Namespace, binaries: Path
) -> None:
    """A piece begins only if its whole limit is left."""
    variables = find_variables()
    host = REHEARSAL if options.rehearse else describe_gpu(binaries, variables)
    deadline = time.monotonic() + 60 * options.minutes
    for piece in pieces if options.again else []:
        folder.forget(piece)
    for piece in pieces:
        if earlier := folder.find(piece):
            print(f"{piece.name}: earlier, {earlier}")
            continue
        limit = limit_of(piece, options)
        if not piece.obstacle and time.monotonic() + limit > deadline:
            continue
        print(f"{piece.name}: ", end="", flush=True)
        print(
            folder.run(replace(piece, limit_seconds=limit), variables, options.scratch, host),
            flush=True,
        )


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    binaries = Path(os.environ["WEIGHPOINT_BIN"])
    everything = list_pieces(binaries, options.rehearse)
    try:
        pieces = choose(everything, options.names)
    except KeyError as name:
        parser.error(f"there is no {name}; --list shows the pieces")
    if options.list:
        for piece in pieces:
            facts = f"{piece.kind:10} {piece.name:34} {limit_of(piece, options):4.0f} s"
            print(f"{facts}  {piece.obstacle}".rstrip())
        return 0
    if not options.out:
        parser.error("it needs --out DIR")
    if not (options.minutes > 0 and (options.limit is None or 0 < options.limit < math.inf)):
        parser.error("--minutes and --limit must be above 0")
    if options.scratch:
        options.scratch = options.scratch.resolve(strict=True)
    options.out.mkdir(parents=True, exist_ok=True)
    folder = Folder(options.out.resolve())
    hosts = {result.host for result in map(folder.find, everything) if result}
    if any((host == REHEARSAL) != options.rehearse for host in hosts):
        parser.error("a rehearsal and a real run cannot share --out")
    try:
        run_pieces(pieces, folder, options, binaries)
    finally:
        summary = folder.summarize(everything)
    results = [folder.find(piece) for piece in pieces]
    if left := results.count(None):
        print(f"{left} pieces are left: run the same command again")
    print(f"The summary is {summary}")
    return 3 if left else int(any(result and result.state in BAD for result in results))


signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
try:
    sys.exit(main())
except (OSError, KeyboardInterrupt) as failure:
    sys.exit(f"gpu-suite: {str(failure) or 'interrupted'}")
