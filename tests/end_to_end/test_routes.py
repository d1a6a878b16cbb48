"""Tensors between ranks' GPUs, on the CUDA emulator and its stand-in for NCCL."""

import os
import signal
from pathlib import Path

import pytest

from tests.end_to_end.ranks import Ranks, assert_as_if_undisturbed, await_steps, last_step, outcome
from tests.end_to_end.test_fine_tuning import conversations, save_model, write_records
from tests.faults.traps import Traps, points

pytestmark = pytest.mark.usefixtures("emulator")

SHORT = ("steps=3", "model.context=4", "eval_batches=1")
GRPC = "pipeline.transport=grpc"
NCCL = "pipeline.transport=nccl"
ACTIVATION_BYTES = 2 * 4 * 16 * 4


def train_as_over_grpc(weighpoint, emulator, *job):
    """Standard error, and what the emulator has traced, of a run that must equal one over gRPC."""
    told = weighpoint.train(*SHORT, *job).stderr
    events = [event for trace in emulator.take_traces() for event in trace]
    plain = weighpoint.train(*SHORT, *job, GRPC, "out=plain").stderr
    assert " go to " not in plain
    assert not any(name.startswith("nccl") for name in emulator.take_counts())
    assert outcome(weighpoint) == outcome(weighpoint, "plain")
    return told, events


def test_stages_use_nccl_between_gpus_and_copy_on_one(weighpoint, emulator, monkeypatch):
    emulator.set(gpus=3)
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "elsewhere")
    monkeypatch.setenv("NCCL_COMM_BLOCKING", "1")
    job = ["model.layers=4", "pipeline.stages=4", "pipeline.placement=[0, 1, 2, 2]"]
    told, events = train_as_over_grpc(weighpoint, emulator, *job)
    for line in ("stage 1 by NCCL", "stage 2 by NCCL", "stage 3 on their GPU"):
        assert told.count(f"activations go to {line}") == 1
    tensors = 3 * 2 * 2 + 1  # on one link: each micro-batch there and back, and the evaluation
    assert events.count(("nccl_send", ACTIVATION_BYTES)) == 2 * tensors
    assert events.count(("device_copy", ACTIVATION_BYTES)) >= 2 * tensors
    assert ("pinned_copy", ACTIVATION_BYTES) not in events
    assert events.count(("nccl_on_loopback", 0)) == 4


@pytest.mark.parametrize(
    ("gpus", "way", "job"),
    [
        (3, "by NCCL", ["pipeline.stages=2"]),  # whose embedding is tied
        (1, "on their GPU", ["pipeline.stages=1", "clip_norm=0.1", "clip_mode=global"]),
    ],
)
def test_three_replicas_push_their_sum(weighpoint, emulator, gpus, way, job):
    emulator.set(gpus=gpus)
    told, _ = train_as_over_grpc(weighpoint, emulator, "pipeline.replicas=3", *job)
    assert f"gradients go to stage 0 of replica 2 {way}" in told


def test_streamed_stages_use_nccl_and_their_replicas_push_for_themselves(weighpoint, emulator):
    emulator.set(gpus=2)
    job = ["model.stream=true", "pipeline.replicas=2"]
    told, events = train_as_over_grpc(weighpoint, emulator, *job)
    assert told.count(" by NCCL") == 2
    assert ("nccl_send", ACTIVATION_BYTES) in events
    assert ("pageable_copy", ACTIVATION_BYTES) not in events


def test_a_replica_without_data_in_a_step_adds_nothing(weighpoint, monkeypatch):
    save_model(weighpoint.folder / "base")
    write_records(weighpoint.folder / "few.jsonl", [{"messages": m} for m in conversations(3)])
    job = ["train", "model.path=base", "data={text: few.jsonl, held_out: 0, pack: false}"]
    job += ["epochs=1", "micro_batch=1", "step_every=1", "pipeline={stages: 1, replicas: 2}"]
    weighpoint.run(*job, "out=run")
    monkeypatch.setenv("WEIGHPOINT_OVERLAP", "0")
    weighpoint.run(*job, "out=plain", GRPC)
    assert outcome(weighpoint) == outcome(weighpoint, "plain")


def test_a_large_gradient_is_summed_in_pieces(weighpoint, emulator):
    """The end of the second layer makes the piece that leaves during the last backward."""
    emulator.set(gpus=2)
    job = [
        "model.layers=2",
        "model.width=420",
        "model.heads=1",
        "model.context=1",
        "micro_batch=1",
        "step_every=1",
    ]
    job += ["pipeline.stages=1", "pipeline.replicas=2", "steps=2", "optimizer.type=sgd"]
    _, events = train_as_over_grpc(weighpoint, emulator, *job)
    assert events.count(("nccl_send", 16 << 20)) == 2


def test_routes_that_do_not_work_are_explained_and_done_without(weighpoint, emulator, monkeypatch):
    weighpoint.train(*SHORT, GRPC, "out=plain")

    def assert_falls_back(cause, *job):
        out = f"run{len(weighpoint.started)}"
        told = weighpoint.train(*SHORT, *job, f"out={out}").stderr
        (line,) = (line for line in told.splitlines() if " go to " in line)
        assert "activations go to stage 1 over gRPC, because on stage" in line
        assert cause in line
        assert outcome(weighpoint, out) == outcome(weighpoint, "plain")

    emulator.set(fail="cudaIpcOpenMemHandle")
    assert_falls_back("open another process's memory")
    for fault, cause, *job in [
        ("old", "older than 2.26.2"),
        ("refuse", "NCCL failed to connect"),
        ("corrupt", "arrived wrong"),
        ("hang", "did not connect within 0.1 seconds", "pipeline.transport_seconds=0.1"),
        ("stall", "within 0.3 seconds", "pipeline.transport_seconds=0.3"),
    ]:
        emulator.set(gpus=2, nccl=fault)
        assert_falls_back(cause, *job)

    # As pip's wheels lie, first without NCCL's.
    emulator.set(nccl="")
    wheels = weighpoint.folder / "nvidia"
    install(emulator, "libcublasLt.so.*", wheels / "cu13/lib")
    monkeypatch.setenv("WEIGHPOINT_CUDA_LIBRARIES", str(wheels / "cu13/lib"))
    assert_falls_back("the folder that holds libnccl.so.2")
    refusal = weighpoint.train(*SHORT, NCCL, status=1).stderr
    assert "pipeline.transport is nccl, but on stage" in refusal
    install(emulator, "libnccl.so.2", wheels / "nccl/lib")
    assert "by NCCL" in weighpoint.train(*SHORT, NCCL).stderr


def test_nccl_that_keeps_failing_in_steps_is_given_up(weighpoint, emulator):
    emulator.set(gpus=3, nccl="break")
    job = [*SHORT, "model.layers=3", "pipeline.stages=3"]
    told = weighpoint.train(*job).stderr
    for stage in (1, 2):
        assert f"activations go to stage {stage} by NCCL" in told
        assert f"activations go to stage {stage} over gRPC" in told
    assert "NCCL has failed again and again" in told
    weighpoint.train(*job, GRPC, "out=plain")
    assert outcome(weighpoint) == outcome(weighpoint, "plain")


def install(emulator, pattern, folder):
    folder.mkdir(parents=True)
    for path in emulator.program.parent.glob(pattern):
        (folder / path.name).symlink_to(path)


def test_a_job_with_a_token_takes_nccl_only_when_told(weighpoint, emulator, monkeypatch):
    emulator.set(gpus=2)
    (weighpoint.folder / "token").write_text("secret\n")
    monkeypatch.setenv("WEIGHPOINT_TOKEN_FILE", "token")
    ranks = Ranks(weighpoint, *SHORT)
    ranks.start(words=())
    assert "the job has TLS or a token, and NCCL has neither" in ranks.finish()[0]
    assert not any(name.startswith("nccl") for name in emulator.take_counts())
    ranks.start(words=[NCCL, "steps=4"])
    assert "by NCCL" in ranks.finish()[0]


def test_replicas_push_for_themselves_unless_all_have_routes(weighpoint, emulator):
    job = [*SHORT, "pipeline.stages=1", "pipeline.replicas=3"]
    ranks = Ranks(weighpoint, *job, count=3)
    ranks.start(0, 1, words=())
    ranks.start(2, words=[GRPC])
    assert (
        "each replica pushes its own gradients, because on stage 0 of replica 2"
        in (ranks.finish()[1])
    )
    assert_as_if_undisturbed(weighpoint, *job)


def finish_as_if_undisturbed(weighpoint, train, job):
    await_steps(weighpoint, 3, train)
    train.terminate()
    told = weighpoint.finish(train, status=1).stderr
    assert ", because on " not in told
    assert "CUDA emulator" not in told
    weighpoint.train(*job, f"steps={last_step(weighpoint) + 2}")
    assert_as_if_undisturbed(weighpoint, *job, GRPC)
    return told


def test_the_job_heals_from_deaths_in_set_up_and_in_a_step(weighpoint, emulator):
    emulator.set(gpus=2)  # so the stages use NCCL, and replicas share a GPU
    job = [*SHORT[1:], "commit_every=2", "pipeline.replicas=2"]
    traps = Traps(weighpoint.folder)
    for point in points("route"):
        traps.set(point)
    train = weighpoint.start_training(*job, until_step=3, env=traps.environment)
    traps.set("route.moving")
    weighpoint.wait_until(traps.are_sprung)
    told = finish_as_if_undisturbed(weighpoint, train, job)
    assert told.count("was killed by signal 9") == len(points("route")) + 1


def test_a_kernel_that_waits_for_a_dead_partner_is_aborted(weighpoint, emulator):
    emulator.set(gpus=2)
    job = [*SHORT[1:], "commit_every=2"]
    traps = Traps(weighpoint.folder)
    train = weighpoint.start_training(*job, until_step=3, env=traps.environment)
    traps.set("route.moving.stall")

    def stopped():
        states = {pid: Path(f"/proc/{pid}/stat").read_text() for pid in weighpoint.processes()}
        return [pid for pid, state in states.items() if ") T " in state]

    def one_end_has_begun():
        names = [name for trace in emulator.take_traces(keep_files=True) for name, _ in trace]
        return names.count("nccl_send") != names.count("nccl_receive")

    weighpoint.wait_until(stopped)
    weighpoint.wait_until(one_end_has_begun)
    os.kill(*stopped(), signal.SIGKILL)
    finish_as_if_undisturbed(weighpoint, train, job)
    assert any(("nccl_abort", True) in trace for trace in emulator.take_traces())
