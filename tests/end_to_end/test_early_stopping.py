"""A job that stops early is a finished job, however it got there."""

import signal

import pytest

from tests.end_to_end.test_resume import outcome

JOB = ["model.layers=3", "pipeline.stages=3", "eval_every=3", "optimizer.lr=1e-2", "gap_every=2"]
PATIENCE, MIN_DELTA = 3, 0.1
STOPPING = f"early_stopping={{patience: {PATIENCE}, min_delta: {MIN_DELTA}}}"


def deciding_step(lines):
    best, misses = float("inf"), 0
    for line in lines:
        if "val_loss" in line:
            improves = line["val_loss"] < best - MIN_DELTA
            best, misses = (line["val_loss"], 0) if improves else (best, misses + 1)
            if misses == PATIENCE:
                return line["step"]


def statistics(weighpoint, out="run"):
    """Without the times."""
    lines = weighpoint.metrics(out, "statistics.jsonl")
    for stage in (stage for line in lines for stage in line["stages"]):
        del stage["busy_seconds"], stage["idle_seconds"]
    return lines


@pytest.mark.parametrize(
    ("variant", "later"), [("pipeline.replicas=2", 4), ("pipeline.schedule=sync", 2)]
)
def test_it_ends_like_a_job_of_so_many_steps(weighpoint, variant, later):
    result = weighpoint.train(*JOB, variant, STOPPING, "steps=1e6", "commit_every=1")

    end = deciding_step(weighpoint.metrics()) + later
    assert f"stopping early, at step {end}" in result.stderr
    weighpoint.train(*JOB, variant, f"steps={end}", "out=short")
    assert outcome(weighpoint) == outcome(weighpoint, "short")


def test_it_survives_resumes_and_stays_finished(weighpoint):
    weighpoint.train(*JOB, STOPPING, "steps=1e6", "out=undisturbed")
    decided = deciding_step(weighpoint.metrics("undisturbed"))

    for steps in (decided - 4, decided + 2, 1e6):
        weighpoint.train(*JOB, STOPPING, f"steps={steps}")
    assert "stopped early" in weighpoint.train(*JOB, STOPPING, "steps=1e7").stderr

    lines, weights = outcome(weighpoint)
    expected_lines, expected_weights = outcome(weighpoint, "undisturbed")
    assert [line[:2] for line in lines] == [line[:2] for line in expected_lines]
    assert weights == expected_weights
    assert statistics(weighpoint) == statistics(weighpoint, "undisturbed")


def test_statistics_go_on_after_a_stop(weighpoint):
    process = weighpoint.start_training(*JOB, until_step=5)
    process.send_signal(signal.SIGINT)
    weighpoint.finish(process, status=1)

    steps = len(weighpoint.metrics()) + 20
    weighpoint.train(*JOB, f"steps={steps}")
    weighpoint.train(*JOB, f"steps={steps}", "out=undisturbed")

    assert len(statistics(weighpoint)) == steps
    assert statistics(weighpoint) == statistics(weighpoint, "undisturbed")


def test_an_unknown_figure_is_named(weighpoint):
    result = weighpoint.train(*JOB, "early_stopping={patience: 1, metric: val_f1}", status=1)

    assert "metric is 'val_f1', but an evaluation gives val_loss" in result.stderr
