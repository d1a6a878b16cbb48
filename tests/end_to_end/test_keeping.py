"""The commits that a job keeps, and the room that they take."""

import json

import pytest
from safetensors.numpy import load_file

from tests.end_to_end.ranks import await_steps, commit_tags, last_step
from tests.services.samples import assert_equal

# At this rate val_loss goes up and down, and a step is evaluated several commits after its own.
UNSTEADY = [
    "model.layers=4",
    "pipeline.stages=4",
    "step_every=1",
    "optimizer.lr=0.3",
    "eval_every=2",
]


def best_steps(weighpoint, count):
    evaluated = [line for line in weighpoint.metrics() if "val_loss" in line]
    return [line["step"] for line in sorted(evaluated, key=lambda line: line["val_loss"])[:count]]


def test_the_last_commits_are_kept_until_fewer_are_asked_for(weighpoint):
    weighpoint.train("steps=22", "commit_every=4", "keep_last=3")
    assert commit_tags(weighpoint, "run") == [16, 20, 22]
    weighpoint.train("steps=23", "commit_every=4")
    assert commit_tags(weighpoint, "run") == [23]


def test_the_best_commits_are_kept_through_a_kill(weighpoint):
    job = [*UNSTEADY, "keep_best=3", "commit_every=1"]
    train = weighpoint.start_training(*job, until_step=15)
    weighpoint.signal("--rank 3", "KILL")
    await_steps(weighpoint, 15, train)
    train.terminate()
    weighpoint.finish(train, status=1)
    steps = last_step(weighpoint) + 21
    weighpoint.train(*job, f"steps={steps}")

    assert commit_tags(weighpoint, "run") == sorted({*best_steps(weighpoint, 3), steps})


def test_the_best_commit_is_exported(weighpoint):
    weighpoint.train(*UNSTEADY, "keep_best=2", "steps=30")
    (best,) = best_steps(weighpoint, 1)
    assert best < 30
    weighpoint.run("export", "run", "best", "--best")
    weighpoint.train(*UNSTEADY, f"steps={best}", "out=short")

    models = [weighpoint.folder / each / "model.safetensors" for each in ("best", "short/model")]
    assert_equal(*map(load_file, models))
    assert "takes keep_best" in weighpoint.run("export", "short", "x", "--best", status=1).stderr


def test_keep_best_needs_evaluations(weighpoint):
    assert "needs eval_every" in weighpoint.train("keep_best=1", status=2).stderr


# The wide model's commits have files of their own, and the narrow one's wait for compaction.
@pytest.mark.parametrize(("width", "kept"), [(192, 1), (192, 3), (64, 1)])
def test_the_disk_levels_off(weighpoint, width, kept):
    job = [f"model.width={width}", "model.tied=false", "commit_every=1", f"keep_last={kept}"]
    for steps in 8, 24:
        weighpoint.train(*job, f"steps={steps}")
        size = sum(each.stat().st_size for each in (weighpoint.folder / "run/state").rglob("*"))
        (service,) = json.loads(weighpoint.run("status", "--json", "run").stdout)
        live = sum(each["state_bytes"] + each["stash_bytes"] for each in service["components"])
        assert kept * live <= size <= (3 + kept - 1) * live


def test_other_files_in_the_place_of_the_model_are_kept(weighpoint):
    weighpoint.train("steps=2")
    model = weighpoint.folder / "run/model"
    model.rename(weighpoint.folder / "moved")
    model.mkdir()
    (model / "notes.txt").touch()
    assert "holds other files than a model's" in weighpoint.train("steps=3", status=1).stderr
    assert [each.name for each in model.iterdir()] == ["notes.txt"]
