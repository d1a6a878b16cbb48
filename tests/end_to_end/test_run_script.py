"""./run, in a copy whose set-up cannot succeed."""

import os
import shutil
import subprocess

from tests.end_to_end.conftest import ROOT


def run_copy(folder, words=("train",)):
    (folder / "deploy").mkdir(parents=True, exist_ok=True)
    for name in ("run", "environment.yml", "deploy/image.yml"):
        shutil.copy(ROOT / name, folder / name)
    half_done = folder / "micromamba"
    half_done.write_text('#!/bin/sh\nmkdir -p "$6" && echo "set-up began" && exit 1\n')
    half_done.chmod(0o755)
    environment = {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"}
    result = subprocess.run(
        [folder / "run", *words], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 1
    return result.stderr


def test_a_failed_set_up_is_tried_again(tmp_path):
    for _ in range(2):
        message = run_copy(tmp_path)
        assert "set-up began" in message
        assert message.endswith("could not set up .env/c; the next ./run tries again\n")


def test_a_path_with_a_space_is_refused_at_once(tmp_path):
    assert "a path with a space" in run_copy(tmp_path / "my work")


def test_the_help_of_package_needs_no_build(tmp_path):
    (tmp_path / ".env/image/bin").mkdir(parents=True)
    python = tmp_path / ".env/image/bin/python"
    python.write_text('#!/bin/sh\necho "$@" >&2 && exit 1\n')
    python.chmod(0o755)
    stamped = f"{tmp_path}/.env/image\n".encode() + (ROOT / "deploy/image.yml").read_bytes()
    (tmp_path / ".env/image/.stamp").write_bytes(subprocess.check_output("cksum", input=stamped))
    assert run_copy(tmp_path, ["package", "--help"]) == "-P -m package --help\n"
