"""A run goes on with another pipeline."""

import json
import os
import shutil
import signal

import pytest
from safetensors.numpy import load_file

from tests.end_to_end.ranks import commit_tags, outcome
from tests.faults.traps import Traps

JOB = ["model.layers=4", "eval_every=3", "commit_every=2", "keep_last=2"]
SYNC = [*JOB, "pipeline.schedule=sync"]


def component_names(weighpoint):
    (service,) = json.loads(weighpoint.run("status", "--json", "run").stdout)
    return [each["name"] for each in service["components"]]


@pytest.mark.parametrize("optimizer", ["adamw", "muon", "adafactor"])
def test_flushed_steps_end_with_the_bits_of_any_cuts(weighpoint, optimizer):
    job = [*SYNC, f"optimizer.type={optimizer}"]
    weighpoint.train(*job, "steps=5", "pipeline.stages=4")
    weighpoint.train(*job, "steps=10", "pipeline.layers=[3,1]")
    assert (
        "moving the commits"
        not in weighpoint.train(*job, "steps=12", "pipeline.layers=[3,1]").stderr
    )
    weighpoint.train(*job, "steps=15", "pipeline.stages=3")
    weighpoint.train(*job, "steps=15", "pipeline.stages=3", "out=undisturbed")

    (lines, model), (whole_lines, whole_model) = (
        outcome(weighpoint, out) for out in ["run", "undisturbed"]
    )
    assert [line[1] for line in lines] == [line[1] for line in whole_lines]
    assert model == whole_model
    assert component_names(weighpoint) == ["run/embedding", *(f"run/stage{i}" for i in range(3))]


def test_kept_commits_survive_it_and_kills_during_it(weighpoint):
    weighpoint.train(*SYNC, "steps=8", "pipeline.stages=3")
    weighpoint.run("export", "run", "before.safetensors", "--step", 6)
    traps = Traps(weighpoint.folder)
    traps.set("recut.written")
    traps.set("recut.deleted")

    weighpoint.run(
        "train", "job.yaml", *SYNC, "steps=8", "pipeline.stages=1", env=traps.environment
    )

    assert traps.are_sprung()
    assert component_names(weighpoint) == ["run/stage0"]
    assert commit_tags(weighpoint, "run") == [6, 8]
    weighpoint.run("export", "run", "after.safetensors", "--step", 6)
    before, after = (
        load_file(weighpoint.folder / f"{name}.safetensors") for name in ["before", "after"]
    )
    assert before.keys() == after.keys()
    assert all((before[name] == after[name]).all() for name in before)


def test_async_goes_on_from_an_empty_pipeline_whatever_stops_follow(weighpoint):
    """Evaluations are under way at the cut, and its stashes are needed for some steps."""
    job = [*JOB, "pipeline.schedule=async", "step_every=1", "eval_every=1"]
    run = weighpoint.start_training(*job, "pipeline.stages=3", until_step=5)
    run.send_signal(signal.SIGINT)
    weighpoint.finish(run, status=1)
    shutil.copytree(weighpoint.folder / "run", weighpoint.folder / "straight")
    cut = commit_tags(weighpoint, "run")[-1]

    for steps in (cut + 1, cut + 2, cut + 12):
        weighpoint.train(*job, "pipeline.stages=4", f"steps={steps}")
    weighpoint.train(*job, "pipeline.stages=4", f"steps={cut + 12}", "out=straight")

    assert outcome(weighpoint) == outcome(weighpoint, "straight")
    assert all(line[2] is not None for line in outcome(weighpoint)[0][cut - 1 :])


def test_a_run_that_was_killed_before_its_first_commit(weighpoint):
    run = weighpoint.start_training("pipeline.stages=2", start_new_session=True)
    os.killpg(run.pid, signal.SIGKILL)
    weighpoint.wait_until(lambda: not weighpoint.processes())

    weighpoint.train("pipeline.stages=1")
    weighpoint.train("pipeline.stages=1", "out=undisturbed")

    assert outcome(weighpoint) == outcome(weighpoint, "undisturbed")


def test_replicas_may_not_change(weighpoint):
    weighpoint.train()
    assert (
        "pipeline.replicas is 2, but was 1"
        in weighpoint.train("pipeline.replicas=2", status=1).stderr
    )
