"""Jobs whose ranks are forked."""

import pytest

from tests.end_to_end.conftest import text, weighpoint  # noqa: F401 (fixtures)
from tests.services import forks

SETTINGS = ["out=run", "device=cpu", "precision=fp32", "threads=1"]


class Job:
    """Runs ranks in the folder of `program`, on a service of their own."""

    def __init__(self, program):
        self.program, self.ranks = program, []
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
        return forks.start(forks.run_rank, self.folder, [*self.words, f"--rank={rank}"])

    def restart(self, rank):
        self.ranks[rank].kill()
        self.ranks[rank].join()
        self.ranks[rank] = self._fork(rank)

    def stop(self):
        for process in self.ranks:
            process.terminate()
        self.finish(status=3)

    def finish(self, status=0):
        for process in forks.as_they_end(self.ranks):
            assert process.exitcode == status

    def train(self, *words, **shape):
        self.start(*words, **shape)
        self.finish()


@pytest.fixture
def job(weighpoint):  # noqa: F811
    made = Job(weighpoint)
    yield made
    for process in made.ranks:
        process.kill()
