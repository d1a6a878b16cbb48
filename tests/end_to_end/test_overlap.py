"""Transfers beside compute, on the CUDA emulator. test_gpu.py has the cases for a real GPU."""

import itertools

import pytest

pytestmark = pytest.mark.usefixtures("emulator")

SMALL = ["model.context=8", "micro_batch=1", "eval_batches=1", "steps=4"]


def outcome(weighpoint, out, *overrides):
    weighpoint.train(*SMALL, f"out={out}", *overrides)
    losses = [(line["loss"], line.get("val_loss")) for line in weighpoint.metrics(out)]
    return losses, (weighpoint.folder / out / "model/model.safetensors").read_bytes()


def stage_figures(weighpoint, out="run"):
    return [line["stages"][0] for line in weighpoint.metrics(out, "statistics.jsonl")]


def worker_trace(emulator):
    return max(emulator.take_traces(), key=len)


@pytest.mark.parametrize(
    "overrides",
    [
        ["pipeline.stages=1", "pipeline.lag=1", "eval_every=2"],
        ["pipeline.stages=2", "pipeline.recompute=true", "clip_norm=0.1", "clip_mode=global"],
    ],
)
def test_overlap_and_streaming_change_no_bit(weighpoint, monkeypatch, overrides):
    overlapped = outcome(weighpoint, "overlapped", *overrides)
    assert outcome(weighpoint, "streamed", "model.stream=true", *overrides) == overlapped
    monkeypatch.setenv("WEIGHPOINT_OVERLAP", "0")
    assert outcome(weighpoint, "in_turn", *overrides) == overlapped


def test_memory_that_cannot_be_pinned_changes_no_bit(weighpoint, emulator):
    job = ["pipeline.stages=1", "model.stream=true", "steps=2"]
    pinned = outcome(weighpoint, "pinned", *job)
    emulator.set(fail="cudaHostRegister")
    assert outcome(weighpoint, "pageable", *job) == pinned
    assert weighpoint.train(*SMALL, *job, "steps=1").stderr.count("CUDA did not pin") == 1


@pytest.mark.parametrize("streams", [False, True])
def test_the_host_never_waits_for_a_stream_nor_copies_twice(weighpoint, emulator, streams):
    job = [*SMALL, "pipeline.stages=1", f"model.stream={streams}"]
    waits = []
    for steps in (1, 3):
        weighpoint.train(*job, f"steps={steps}", f"out=run{steps}")
        trace = worker_trace(emulator)
        waits.append(trace.count(("stream_wait", 0)))
        losses = 8 * 4
        assert {size for name, size in trace if name == "pageable_copy"} == {losses}
    assert waits[0] == waits[1]


def test_gradients_leave_between_the_layers_of_the_last_backward(weighpoint, emulator):
    weighpoint.train(*SMALL, "pipeline.stages=1", "model.layers=3", "steps=2")
    leaves = ("pinned_copy", 4 * (12 * 16 * 16 + 13 * 16))
    watched = leaves, ("launch", 0), ("graph_launch", 0)
    order = [each == leaves for each in worker_trace(emulator) if each in watched]
    runs = [(is_copy, len(list(run))) for is_copy, run in itertools.groupby(order)]
    assert [count for is_copy, count in runs if is_copy] == [1] * 2 * 3


def test_statistics_show_times_and_eight_bytes_a_parameter(weighpoint):
    held = []
    for layers in (1, 3):
        out = f"run{layers}"
        job = ["pipeline.stages=1", "precision=bf16", "model.width=64", "model.context=1"]
        weighpoint.train(*SMALL, *job, f"model.layers={layers}", f"out={out}", "steps=2")
        figures = stage_figures(weighpoint, out)[-1]
        assert min(figures["busy_seconds"], figures["idle_seconds"]) > 0
        held.append(figures["gpu_bytes"])
    assert (held[1] - held[0]) / (2 * (12 * 64 * 64 + 13 * 64)) == pytest.approx(8, abs=0.2)


def test_a_gpu_that_fails_behind_the_host_ends_the_job(weighpoint, emulator):
    emulator.set(broken=weighpoint.folder / "broken")
    process = weighpoint.start_training(*SMALL[:-1])
    (weighpoint.folder / "broken").touch()
    assert "an emulated error" in weighpoint.finish(process, status=1).stderr


def test_a_run_keeps_the_default_lag_of_its_first_device(weighpoint):
    job = [*SMALL, "pipeline.stages=1", "pipeline.predict=linear", "step_every=4"]
    weighpoint.train(*job, "steps=2")
    weighpoint.train(*job, "steps=3", "device=cpu")
    weighpoint.train(*job, "steps=5", "device=cpu", "pipeline.lag=1")
    assert [each["staleness"] for each in stage_figures(weighpoint)] == [0, 1, 1, 0, 0.25]
