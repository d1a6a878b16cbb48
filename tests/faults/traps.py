"""Kills at the program's named points; see trap.c."""

import os
import re

from tests.end_to_end.conftest import BINARIES, ROOT


def points(*families):
    """The names that the sources have, so that a new point is tested without being listed."""
    sources = [path for tree in ("services", "storage") for path in (ROOT / tree).rglob("*.c")]
    pattern = re.compile(rf'fault_point\("((?:{"|".join(families)})\.\w+)"\)')
    return sorted({name for path in sources for name in pattern.findall(path.read_text())})


class Traps:
    """For the processes that are started with `environment`."""

    def __init__(self, folder):
        self.folder = folder / "traps"
        self.folder.mkdir()
        library = os.fspath(BINARIES / "tests/faults/libtrap.so")
        self.environment = {"LD_PRELOAD": library, "WEIGHPOINT_TRAPS": os.fspath(self.folder)}

    def set(self, name):
        (self.folder / name).touch()

    def are_sprung(self):
        return not any(self.folder.iterdir())
