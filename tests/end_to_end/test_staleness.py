"""The remedies for staleness, and the statistics of it, against a simulation in one process."""

import copy
import math

import pytest
import torch

from tests.end_to_end.conftest import status_bytes
from tests.end_to_end.reference import AsyncRun, Data, make_model, stage_of
from tests.end_to_end.test_training import ADAMW, assert_same_run, train


def assert_same_statistics(lines, run, losses):
    assert [line["loss"] for line in lines] == pytest.approx(losses, rel=1e-5)
    for line, tensors in zip(lines, run.records, strict=True):
        assert (line["lr"], line["skipped"]) == (ADAMW["lr"], 0)
        norms = [each["grad_norm"] for each in tensors.values()]
        assert line["grad_norm"] == pytest.approx(math.hypot(*norms), rel=1e-3)
        for stage, found in enumerate(line["stages"]):
            own = [each for name, each in tensors.items() if stage_of(name, 3) == stage]
            norm = math.hypot(*(each["grad_norm"] for each in own))
            gap = sum(each["gap"] for each in own)
            assert found["grad_norm"] == pytest.approx(norm, rel=1e-3)
            assert found["staleness"] == pytest.approx(own[0]["staleness"])
            unmeasured = line["step"] % 2 and gap
            assert found["gap"] == (None if unmeasured else pytest.approx(gap, rel=1e-3))
            assert min(found["busy_seconds"], found["idle_seconds"]) > 0


@pytest.mark.parametrize(
    ("step_every", "keys", "predict", "further", "flushes", "max_depth"),
    [
        (3, "flush_first=3", "linear", "look_ahead", [1, 2, 3], 2),
        (1, "flush_every=6 predict=msnag nag=true", "msnag", "nag", [6], 2),
        (
            2,
            "flush_first=1 flush_every=4 predict=linear max_depth=1",
            "linear",
            None,
            [1, 4, 8],
            1,
        ),
    ],
)
def test_async_and_its_statistics_equal_the_formula(
    weighpoint, text, step_every, keys, predict, further, flushes, max_depth
):
    model = make_model(weighpoint.folder / "start")
    run = AsyncRun(model, predict, further, flushes, **ADAMW)
    losses = run.train(
        Data(text), 11, step_every, lambda name: min(2 - stage_of(name, 3), max_depth) + 1
    )

    job = [f"step_every={step_every}", "eval_every=3", "gap_every=2"]
    outcome = train(weighpoint, 3, "steps=11", *job, *(f"pipeline.{key}" for key in keys.split()))

    assert_same_run(weighpoint, outcome, model, losses)
    assert_same_statistics(weighpoint.metrics(file="statistics.jsonl"), run, losses)


def test_sgd_one_step_late_takes_its_gap_from_the_gradient(weighpoint, text):
    model, data, rate = make_model(weighpoint.folder / "start"), Data(text), 0.1
    optimizer = torch.optim.SGD(model.parameters(), lr=rate)
    stale, losses = copy.deepcopy(model), []
    squares = [torch.zeros_like(value) for value in model.parameters()]
    for step in range(6):
        loss = data.loss(stale, step)
        gradients = torch.autograd.grad(loss, list(stale.parameters()))
        stale = copy.deepcopy(model)
        for value, gradient, square in zip(model.parameters(), gradients, squares, strict=True):
            square.lerp_(gradient**2, 0.001)
            usual = rate * ((square / (1 - 0.999 ** (step + 1))).sqrt() + 1e-8)
            value.grad = gradient / (1 + rate * gradient.abs() / usual) if step else gradient
        optimizer.step()
        losses.append(loss.item())

    late = "pipeline={stages: 1, lag: step, predict: none, stash: false, gap_aware: true}"
    outcome = train(weighpoint, 1, "step_every=1", late, optimizer={"type": "sgd", "lr": rate})

    assert_same_run(weighpoint, outcome, model, losses)


def test_a_workers_memory_does_not_grow_with_the_depth(weighpoint):
    width = 320

    def first_stage_peak(stages):
        """It has one layer, and as many versions in flight as there are stages."""
        sizes = [f"model.width={width}", f"model.layers={stages}", f"pipeline.stages={stages}"]
        process = weighpoint.start_training(
            *sizes, "step_every=1", "micro_batch=1", "model.context=2", until_step=2 * stages
        )
        peak = status_bytes(weighpoint.process_id("--rank 0"), "VmHWM")
        process.terminate()
        weighpoint.finish(process, status=1)
        (weighpoint.folder / "run").rename(weighpoint.folder / f"{stages} stages")
        return peak

    one_set = 12 * width**2 * 4
    assert first_stage_peak(7) - first_stage_peak(3) < one_set
