"""A scratch folder that has the files which the manual speaks of, and a shell in it."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.blocks import PROGRAM
from tests.end_to_end.conftest import BINARIES, ROOT, TINY_JOB
from tests.end_to_end.test_fine_tuning import conversations, save_model
from tests.services.worker.data.support import PROSE, write_records

# No other test listens on this address, so a port that is free on it stays free.
HOST = f"127.77.{os.getpid() // 250 % 250}.{os.getpid() % 250 + 1}"
SET_UP = f"""
new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
$new -subj /CN=ca -keyout ca.key -out ca.pem
$new -subj /CN=host -keyout host.key -out host.pem -CA ca.pem -CAkey ca.key \
  -addext subjectAltName=IP:{HOST}
echo writes-and-reads >token
echo only-reads >reader
"""


class Desk:
    def __init__(self, folder):
        self.folder = folder
        self.sockets = {}  # by the manual's port
        self.groups = []

    def address(self, port):
        if port not in self.sockets:
            # Bound but not listening, it keeps the port from others, and lets a server have it.
            self.sockets[port] = socket.socket()
            self.sockets[port].setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self.sockets[port].bind((HOST, 0))
        return f"{HOST}:{self.sockets[port].getsockname()[1]}"

    def localize(self, text):
        pattern = r"(?:127\.0\.0\.1|0\.0\.0\.0|\b[a-z][\w.-]*):(\d{4,5})\b"
        return re.sub(pattern, lambda found: self.address(found[1]), text)

    def write(self, name, text):
        (self.folder / name).write_text(self.localize(text))

    def shell(self, script):
        """What it starts in the background must succeed too, and servers stay until the end."""
        tools = [self.folder / "bin", Path(sys.executable).parent, os.environ["PATH"]]
        tools += [ROOT / ".env/c/bin", ROOT / ".env/deploy/bin"]
        variables = {
            **os.environ,
            **{f"DOCS_{port}": self.address(port) for port in ("7070", "7080")},
            "DOCS_PROGRAM": str(PROGRAM),
            "PATH": ":".join(map(str, tools)),
            "WEIGHPOINT_BIN": str(BINARIES),
            "WEIGHPOINT_HOME": str(ROOT),
            "WEIGHPOINT_CACHE": str(self.folder / "cache"),
            "HF_HUB_OFFLINE": "1",
        }
        script = f'{self.localize(script)}\nfor job in $(jobs -p); do wait "$job"; done'
        with (self.folder / "shell.log").open("a+") as log:
            process = subprocess.Popen(
                ["bash", "-ex", "-o", "pipefail", "-c", script],
                **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log},
                **{"cwd": self.folder, "env": variables, "start_new_session": True},
            )
            self.groups.append(process.pid)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout=300)
        assert process.returncode == 0, (self.folder / "shell.log").read_text(errors="replace")

    def close(self):
        for group in self.groups:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
        for each in self.sockets.values():
            each.close()


@pytest.fixture(scope="session")
def furnished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("furnished")
    (folder / "bin").mkdir()
    stand_in = shlex.join([sys.executable, "-S", str(ROOT / "tests/docs/stand_in.py")])
    for name in ("run", "bin/weighpoint"):
        (folder / name).write_text(f'#!/bin/sh\nexec {stand_in} "$@"\n')
        (folder / name).chmod(0o755)
    for name in ("README.md", "deploy", "docs", "proto", "services"):
        (folder / name).symlink_to(ROOT / name)
    shutil.copytree(ROOT / "examples", folder / "examples")
    for name in ("corpus", "text", "en", "fr", "it"):
        (folder / f"{name}.txt").write_text(PROSE)
    job = TINY_JOB.replace("layers: 2", "layers: 4").replace("out: run", "out: runs/job")
    (folder / "job.yaml").write_text(job)
    write_records(folder / "chat.jsonl", [{"messages": each} for each in conversations(40)])
    save_model(folder / "my-model")
    shutil.copy(folder / "my-model/model.safetensors", folder / "weights.safetensors")
    # A folder comes before the Hub's model of the same name.
    shutil.copytree(folder / "my-model", folder / "HuggingFaceTB/SmolLM2-135M-Instruct")
    with contextlib.closing(Desk(folder)) as desk:
        desk.shell(f"{SET_UP}\nweighpoint train job.yaml out=finished name=demo")
    (folder / "shell.log").unlink()
    return folder


@pytest.fixture
def desk(furnished, tmp_path, monkeypatch):
    shutil.copytree(furnished, tmp_path, symlinks=True, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    with contextlib.closing(Desk(tmp_path)) as desk:
        for path in tmp_path.glob("examples/**/*.py"):
            desk.write(path, path.read_text())
        yield desk
