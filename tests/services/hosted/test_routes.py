"""What crosses a PyTorch model's cuts between GPUs: on the emulator, and on a GPU."""

import os

import pytest
import torch

from tests.end_to_end.conftest import BINARIES
from tests.kernels.cuda.emulator.emulation import Emulation
from tests.services import forks
from tests.services.hosted import emulated, zoo
from tests.services.hosted.test_jobs import AWKWARD, SGD, saved

JOB = [*AWKWARD, SGD, "pipeline.lag=1", "eval_every=3"]
GPU = "device=cuda"


@pytest.fixture
def emulator(job, monkeypatch):
    """Ranks of jobs for a GPU get two emulated ones."""
    emulation = Emulation(BINARIES, job.folder, monkeypatch)
    emulation.set(gpus=2)
    plain_fork = job._fork

    def fork(rank):
        if GPU not in job.words:
            return plain_fork(rank)
        variables = {name: value for name, value in os.environ.items() if "WEIGHPOINT" in name}
        words = [*job.words, f"--rank={rank}"]
        return forks.start(emulated.run_rank, job.folder, words, variables)

    job._fork = fork
    return emulation


def assert_as_on_the_cpu(job, *words, **shape):
    job.train(*words, "out=plain", **shape)
    torch.testing.assert_close(saved(job.folder), saved(job.folder, "plain"), rtol=0, atol=0)
    return (job.folder / "told").read_text()


def test_tensors_of_varying_sizes_go_by_nccl_and_on_a_shared_gpu(job, emulator):
    """The job also heals from a death."""
    job.start(*JOB, GPU, "pipeline.placement=[0, 1, 1]", "steps=1e8", "commit_every=2", stages=3)
    job.program.wait_until(lambda: len(job.metrics()) >= 3)
    job.restart(1)
    job.program.wait_until(lambda: (job.folder / "told").read_text().count("on their GPU") == 2)
    reached = len(job.metrics())
    job.program.wait_until(lambda: len(job.metrics()) > reached)
    job.stop()
    events = [event for trace in emulator.take_traces() for event in trace]
    steps = f"steps={len(job.metrics()) + 5}"  # lines that await an evaluation are in the commit
    job.train(*JOB, GPU, steps, "pipeline.recompute=true", stages=3)
    told = assert_as_on_the_cpu(job, *JOB, steps, stages=3)
    assert [line["loss"] for line in job.metrics()] == [
        line["loss"] for line in job.metrics("plain")
    ]
    assert "activations go to stage 1 by NCCL" in told
    assert len({size for name, size in events if name == "nccl_send"}) > 3
    assert not any(name == "pinned_copy" for name, _ in events)


def test_a_large_tensor_crosses_a_shared_gpu_in_pieces(job, emulator):
    emulator.set(gpus=1)
    words = [f"model.task={zoo.__file__}:widening", "pipeline.cuts=[2]", "pipeline.schedule=sync"]
    words += ["steps=1", "step_every=1", "micro_batch=1", "eval_batches=1"]
    job.train(*words, GPU)
    assert_as_on_the_cpu(job, *words)
    assert ("device_copy", 16 << 20) in emulator.take_traces()[0]


@pytest.mark.parametrize(
    ("fault", "line"),
    [
        ({"nccl": "refuse"}, "activations go to stage 1 over gRPC, because"),
        ({"driver": 11000}, "sends its tensors through RAM, because the NVIDIA driver supports"),
    ],
)
def test_they_go_over_grpc_where_they_must(job, emulator, fault, line):
    emulator.set(**fault)
    job.train(*JOB, "steps=3", GPU)
    assert line in assert_as_on_the_cpu(job, *JOB, "steps=3")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_stages_that_share_a_gpu_copy_on_it(weighpoint):
    words = ["train", f"model.task={zoo.__file__}:chain", "steps=6", "pipeline.stages=2", GPU]
    assert "activations go to stage 1 on their GPU" in weighpoint.run(*words, "out=run").stderr
    weighpoint.run(*words, "out=plain", "pipeline.transport=grpc")
    tensors = [saved(weighpoint.folder, out) for out in ("run", "plain")]
    torch.testing.assert_close(*tensors, rtol=0, atol=0)
