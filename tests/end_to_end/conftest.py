"""Fixtures that run the real program, in the test's own folder, and leave no process behind."""

import json
import os
import random
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.kernels.cuda.emulator.emulation import Emulation

ROOT = Path(__file__).resolve().parents[2]
BINARIES = Path(os.environ.get("WEIGHPOINT_BIN", ROOT / ".env/bin"))
TIMEOUT_SECONDS = 60
MARK = "WEIGHPOINT_TEST_FOLDER"  # in the environment of every process that a test starts

TINY_JOB = """\
out: run
model: {layers: 2, width: 16, heads: 2, context: 16}
data: {text: text.txt}
steps: 6
pipeline: {schedule: async}
micro_batch: 2
step_every: 2
device: cpu
precision: fp32
threads: 1
eval_batches: 2
"""


def status_bytes(pid, field):
    """A size from the process's status, such as VmHWM, its peak memory."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", status)[1])


class Weighpoint:
    """Runs `weighpoint` in a folder that holds job.yaml (a tiny job) and its text.txt."""

    def __init__(self, folder):
        self.folder = folder
        self.program = os.environ.get("WEIGHPOINT_PROGRAM", BINARIES / "services/cli/weighpoint")
        self.device = "cpu"  # takes the place of the CPU wherever a job or its words ask for that
        self.started = []

    def start(self, *words, env=None, **options):
        """A Popen, by default with its output in text pipes."""
        if self.device != "cpu":
            words = [self._move(str(word)) for word in words]
            job = self.folder / "job.yaml"
            if (moved := self._move(job.read_text())) != job.read_text():
                job.write_text(moved)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        places = {"WEIGHPOINT_HOME": str(ROOT), "WEIGHPOINT_CACHE": str(self.folder / "cache")}
        process = subprocess.Popen(
            [self.program, *map(str, words)],
            cwd=self.folder,
            env={**os.environ, **places, MARK: str(self.folder), **(env or {})},
            text=True,
            **{**pipes, **options},
        )
        self.started.append(process)
        return process

    def _move(self, text):
        return re.sub(r'(device"?[:=] ?"?)cpu', rf"\1{self.device}", text)

    def finish(self, process, status=0, seconds=TIMEOUT_SECONDS):
        """Waits for a started process, which must end with this exit status."""
        stdout, stderr = process.communicate(timeout=seconds)
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def run(self, *words, status=0, **options):
        return self.finish(self.start(*words, **options), status)

    def train(self, *overrides, status=0):
        return self.run("train", "job.yaml", *overrides, status=status)

    def start_training(self, *overrides, until_step=1, **options):
        """Starts the tiny job with no end in sight, and returns once it has done some steps."""
        process = self.start("train", "job.yaml", "steps=1e8", *overrides, **options)
        self.wait_until(lambda: len(self.metrics()) >= until_step or process.poll() is not None)
        assert process.poll() is None, process.communicate()[1]
        return process

    def serve(self, *words, data="store", listen="127.0.0.1:0", **options):
        """Starts a service, and returns its process and its address."""
        process = self.start("serve", "--data", data, "--listen", listen, *words, **options)
        line = process.stdout.readline()
        assert line.startswith("listening on "), process.communicate()[1]
        return process, line.split()[-1]

    def metrics(self, out="run", file="metrics.jsonl"):
        """The whole lines that the file has now."""
        path = self.folder / out / file
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def processes(self):
        """The command line, by process id, of all that still run of this test, children too."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            try:
                if (entry / "cwd").readlink() == self.folder and self._is_marked(entry):
                    words = (entry / "cmdline").read_bytes().rstrip(b"\0").split(b"\0")
                    found[int(entry.name)] = b" ".join(words).decode()
            except OSError:
                continue  # it has ended, or is another user's
        return found

    def _is_marked(self, entry):
        return os.fsencode(f"{MARK}={self.folder}") in (entry / "environ").read_bytes().split(b"\0")

    def process_id(self, part):
        """The one process whose command line has this part, such as "--rank 1"."""
        (found,) = (pid for pid, line in self.processes().items() if part in line)
        return found

    def signal(self, part, name):
        """Sends SIGNAME to that process, once it is there, and returns its id."""
        self.wait_until(lambda: sum(part in line for line in self.processes().values()) == 1)
        found = self.process_id(part)
        os.kill(found, signal.Signals[f"SIG{name}"])
        return found

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert time.monotonic() < deadline, "timed out"
            time.sleep(0.01)

    def close(self):
        while self.started:
            with self.started.pop() as process:
                process.send_signal(signal.SIGKILL)


@pytest.fixture(scope="session")
def text():
    """About 20 KB in which there is something to learn."""
    words = ["the", "weights", "of", "a", "stage", "move", "one", "step", "ahead", "again\n"]
    return " ".join(random.Random(0).choices(words, k=4000)).encode()


@pytest.fixture
def weighpoint(tmp_path, text):
    (tmp_path / "text.txt").write_bytes(text)
    (tmp_path / "job.yaml").write_text(TINY_JOB)
    runner = Weighpoint(tmp_path.resolve())
    yield runner
    runner.close()


@pytest.fixture
def emulator(weighpoint, monkeypatch):
    """Makes `weighpoint` the program with an emulated GPU, which its jobs then use."""
    emulation = Emulation(BINARIES, weighpoint.folder, monkeypatch)
    weighpoint.program, weighpoint.device = emulation.program, "cuda"
    return emulation


@pytest.fixture(autouse=True)
def _emulate_if_asked(request):
    if request.config.getoption("--emulate") and "weighpoint" in request.fixturenames:
        request.getfixturevalue("emulator")
