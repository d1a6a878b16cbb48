"""`./run bench [NAME] [OPTION ...]`: one benchmark, or all with their defaults.

A benchmark is a module of this package with `run(arguments: list[str]) -> None`, which prints
through `report`. Its name goes in BENCHMARKS.
"""

import importlib
import subprocess
import sys

from tests.benchmarks import report

BENCHMARKS = [
    "update",
    "optimizers",
    "service",
    "interfaces",
    "durability",
    "peers",
    "training",
    "shapes",
    "stages",
    "convergence",
    "bucketing",
    "generation",
    "serving",
    "prepare",
    "fine_tuning",
    "gpu",
    "long_report",
    "scaling",
    "soak",
]


def run_all() -> int:
    """Each has a process of its own, so that none inherits threads or memory from another."""
    command = [sys.executable, "-m", "tests.benchmarks"]
    failed = [name for name in BENCHMARKS if subprocess.call([*command, name]) != 0]
    if failed:
        print(f"bench: could not finish {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


def main(arguments: list[str]) -> int:
    if not arguments:
        return run_all()
    name, *options = arguments
    usage = f"usage: ./run bench [{' | '.join(BENCHMARKS)}] [OPTION ...]"
    if name in ("-h", "--help"):
        print(usage)
        return 0
    if name not in BENCHMARKS:
        print(f"bench: there is no benchmark '{name}'\n{usage}", file=sys.stderr)
        return 2
    report.heading(name)
    importlib.import_module(f"tests.benchmarks.{name}").run(options)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
