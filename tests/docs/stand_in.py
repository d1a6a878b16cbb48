"""Stands for `weighpoint` and ./run in the manual's commands. It runs the real program.

Jobs get tiny, default addresses become the test's own, and a server goes to the background once it
listens, as if it had a terminal of its own.
"""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

PROGRAM = os.environ["DOCS_PROGRAM"]
SHORT = ["steps=2", "eval_batches=1", "threads=1", "device=cpu"]
SMALL = ["model.width=48", "model.context=16", "micro_batch=1"]


def shrink(words):
    files = [Path(word).read_text() for word in words if word.endswith(".yaml")]
    job = " ".join([*words, *files])
    has_model = any(key in job for key in ("model.path=", "model.task=", "path:", "task:"))
    return [*words, *SHORT, *([] if has_model else SMALL)]


def names_a_place(words):
    if words[0] == "status":
        return len(words) > 1 and not words[1].startswith("-")
    return words[0] == "export" and Path(words[1]).is_dir()


def name_addresses(words):
    command = words[0]
    if command == "serve" or "--serve" in words:
        option, default = "--listen", "DOCS_7070" if command == "serve" else "DOCS_7080"
    elif command in ("import", "export", "status") and not names_a_place(words):
        option, default = "--service", "DOCS_7070"
    else:
        return words
    return words if option in words else [*words, option, os.environ[default]]


def stop_server(record, address):
    """As the reader would, before starting another on the same address."""
    os.kill(int(record.read()), signal.SIGTERM)
    fcntl.flock(record, fcntl.LOCK_EX)  # it has its store for longer than its port
    host, port = address.split(":")
    with contextlib.suppress(ConnectionError):
        while True:
            socket.create_connection((host, int(port))).close()
            time.sleep(0.01)


def start_server(words):
    address = words[words.index("--listen") + 1]
    path = Path(f"{address}.pid")
    if path.exists():
        with path.open() as record:
            stop_server(record, address)
    with path.open("w") as record:
        fcntl.flock(record, fcntl.LOCK_EX)  # the server holds it until it ends
        options = {"stdout": subprocess.PIPE, "text": True, "pass_fds": [record.fileno()]}
        server = subprocess.Popen([PROGRAM, *words], **options)
        record.write(str(server.pid))
    sys.exit(not server.stdout.readline().startswith("listening on "))


def watch_once(words):
    with subprocess.Popen([PROGRAM, *words], stdout=subprocess.PIPE) as watcher:
        shown = watcher.stdout.readline()
        watcher.kill()
    sys.exit(not shown)


def main(words):
    if words[0] == "python":
        trains = "torch.distributed.run" in words
        os.execv(sys.executable, [sys.executable, *words[1:], *(SHORT if trains else [])])
    if "--help" not in words:
        words = name_addresses(words)
        if "--listen" in words:
            start_server(words)
        if "--watch" in words:
            watch_once(words)
        if words[0] in ("train", "worker", "plan"):
            words = shrink(words)
    os.execv(PROGRAM, [PROGRAM, *words])


main(sys.argv[1:])
