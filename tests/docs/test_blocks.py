"""Runs, compiles or has the product read each block. cases.py has the exceptions."""

import json
import os
import re
import shlex
import shutil
from dataclasses import replace
from unittest import mock

import pytest
import yaml

from tests.docs.blocks import BLOCKS, commands
from tests.docs.cases import CASES, LEFT_OUT, case_of, matching
from tests.end_to_end.conftest import ROOT

# Any other program might reach past the scratch folder.
PROGRAMS = {"weighpoint", "./run", "./client", "python", "openssl", "cc", "export", "cd"}
FILE_NAME = re.compile(r"# (\w+\.(?:py|yaml))\n")


def source(block):
    case = case_of(block)
    return "\n".join([case.given, block.text, case.then])


def check_shell(desk, block):
    for each in BLOCKS:
        if each.page == block.page and (name := FILE_NAME.match(each.text)):
            desk.write(name[1], source(each))
    script = []
    for line in commands(block):
        if not line.startswith(tuple(LEFT_OUT)):
            assert shlex.split(line)[0] in PROGRAMS, f"give '{line}' a reason in cases.py"
            # Here it listens on loopback, which would hide the lack of these.
            assert "0.0.0.0" not in line or re.search("--tls-cert|--insecure", line)
            script.append(line.removesuffix("&") if re.search(r"[ -]serve ", line) else line)
    desk.shell("\n".join(script))


def check_python(desk, block):
    code = compile(desk.localize(source(block)), str(block), "exec")
    if name := FILE_NAME.match(block.text):  # the command that names it runs it
        others = [each for each in BLOCKS if each.page == block.page and each.language == "sh"]
        assert any(name[1] in each.text and not case_of(each).reason for each in others)
    else:
        with mock.patch.dict(os.environ):  # the Trainer sets variables, which later tests inherit
            exec(code, {"__name__": "__main__"})


def check_c(desk, block):
    desk.write("block.c", source(block))
    desk.shell("cc -std=c17 -Wall -Werror -I services/client -c block.c")


def check_yaml(desk, block):
    """It is a job or a part of one, unless its case has another command for it."""
    desk.write("block.yaml", block.text)
    keys = yaml.safe_load(block.text)
    rest = ["out=runs/block"] * ("out" not in keys)
    rest += ["data.text=corpus.txt"] * (not keys.keys() & {"data", "tasks"})
    desk.shell(case_of(block).then or f"weighpoint train block.yaml {' '.join(rest)}")


def check_json(desk, block):
    for line in block.text.splitlines():
        json.loads(line)
    desk.write("block.json", block.text)
    desk.shell(case_of(block).then)


CHECKS = {
    "sh": check_shell,
    "console": check_shell,
    "python": check_python,
    "c": check_c,
    "yaml": check_yaml,
    "json": check_json,
}


@pytest.mark.parametrize("block", [each for each in BLOCKS if not case_of(each).reason], ids=str)
def test_the_block_works(desk, block):
    assert block.language in CHECKS, "name the block's language, or give a reason in cases.py"
    case = case_of(block)
    text = block.text
    for old, new in case.replace.items():
        assert old in text
        text = text.replace(old, new)
    if "runs/demo" in text and "runs/demo" not in case.before:
        shutil.copytree("finished", "runs/demo")
    if case.before:
        desk.shell(case.before)
    CHECKS[block.language](desk, replace(block, text=text))


def test_no_case_or_reason_is_stale():
    assert {key for block in BLOCKS for key in matching(block)} == CASES.keys()
    lines = [line for block in BLOCKS for line in commands(block)]
    for start in LEFT_OUT:
        assert any(line.startswith(start) for line in lines), start
    reasons = " ".join([*LEFT_OUT.values(), *(case.reason for case in CASES.values())])
    for path, name in re.findall(r"(tests/\S+\.py)(?:::(\w+))?", reasons):
        assert f"def {name}" in (ROOT / path).read_text()
