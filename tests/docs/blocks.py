"""The fenced blocks of the manual, and the examples of `weighpoint COMMAND --help`."""

import re
import subprocess
import textwrap
from dataclasses import dataclass

from tests.end_to_end.conftest import BINARIES, ROOT

PROGRAM = BINARIES / "services/cli/weighpoint"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^( *)(```|~~~)(.*)\n((?:.*\n)*?)\1\2$", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    page: str  # its file's name, or "COMMAND --help"
    number: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.number}"


def _of_pages():
    for page in PAGES:
        text = page.read_text()
        for found in FENCE.finditer(text):
            line = text.count("\n", 0, found.start()) + 1
            yield Block(page.name, line, found[3].strip(), textwrap.dedent(found[4]))


def _of_help():
    overview = subprocess.check_output([PROGRAM, "--help"], text=True)
    for name in re.findall(r"^  (\w+) ", overview, re.MULTILINE):
        text = subprocess.check_output([PROGRAM, name, "--help"], text=True)
        # One that goes to the background belongs with the next.
        examples = re.findall(r"(?:^  #.*\n.*&\n)*^  #.*\n.*\n", text, re.MULTILINE)
        for number, example in enumerate(examples, 1):
            yield Block(f"{name} --help", number, "sh", textwrap.dedent(example))


BLOCKS = [*_of_pages(), *_of_help()]


def commands(block):
    """Each command of a shell's block on one line, without its comment."""
    lines = block.text.replace("\\\n", "").splitlines()
    if block.language == "console":
        lines = [line[2:] for line in lines if line.startswith("$ ")]
    return list(filter(None, (re.sub(r"(^|\s+)# .*", "", line).strip() for line in lines)))
