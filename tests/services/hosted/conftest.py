"""Jobs whose ranks are forked from one process, which has imported PyTorch and transformers."""

import multiprocessing.connection
import os
import sys

import pytest

from tests.end_to_end.conftest import text, weighpoint  # noqa: F401 (fixtures)

TIMEOUT_SECONDS = 400
MODELS = ["gpt2", "t5", "bert", "resnet"]
SETTINGS = ["out=run", "device=cpu", "precision=fp32", "threads=1"]


def run_rank(folder, words):
    from weighpoint.torch import pipeline

    os.chdir(folder)
    try:
        pipeline.train(None, *words)
    except pipeline.Stopped:
        sys.exit(3)


@pytest.fixture(scope="session")
def forks():
    context = multiprocessing.get_context("forkserver")
    models = [f"transformers.models.{name}.modeling_{name}" for name in MODELS]
    auto = [f"transformers.models.auto.{name}_auto" for name in ("modeling", "tokenization")]
    context.set_forkserver_preload(["weighpoint.torch.pipeline", *models, *auto])
    return context


class Job:
    """Runs ranks in the folder of `program`, on a service of their own."""

    def __init__(self, program, forks):
        self.program, self.forks, self.ranks = program, forks, []
        self.folder, self.metrics = program.folder, program.metrics
        _, self.address = program.serve()

    def start(self, *words, stages=2, replicas=1):
        shape = [f"pipeline.stages={stages}", f"pipeline.replicas={replicas}"]
        file = [word for word in words if word.endswith(".yaml")]
        self.start_ranks(stages * replicas, *file, *SETTINGS, *shape, *words[len(file) :])

    def start_ranks(self, count, *words):
        self.words = [*words, f"services={self.address}"]
        self.ranks = [self._fork(rank) for rank in range(count)]

    def _fork(self, rank):
        words = [*self.words, f"--rank={rank}"]
        process = self.forks.Process(target=run_rank, args=(self.folder, words))
        process.start()
        return process

    def restart(self, rank):
        self.ranks[rank].kill()
        self.ranks[rank].join()
        self.ranks[rank] = self._fork(rank)

    def stop(self):
        for process in self.ranks:
            process.terminate()
        self.finish(status=3)

    def finish(self, status=0):
        waiting = {process.sentinel: process for process in self.ranks}
        while waiting:
            ended = multiprocessing.connection.wait(waiting, TIMEOUT_SECONDS)
            process = waiting.pop(ended[0])
            process.join()
            assert process.exitcode == status

    def train(self, *words, **shape):
        self.start(*words, **shape)
        self.finish()


@pytest.fixture
def job(weighpoint, forks):  # noqa: F811
    made = Job(weighpoint, forks)
    yield made
    for process in made.ranks:
        process.kill()
