"""Faults that users met elsewhere, on each way that state comes back and each disk that fills."""

import resource
import shutil
from functools import partial

import pytest
from safetensors.numpy import load_file

import weighpoint as client
from tests.end_to_end.ranks import Ranks, assert_as_if_undisturbed
from tests.faults.traps import Traps
from tests.services.samples import ADAMW, assert_equal, noise


@pytest.mark.parametrize("source", ["--peers", "--mirror"])
@pytest.mark.parametrize("steps", [0, 3])
def test_after_a_lost_disk_a_step_at_rate_zero_leaves_the_loaded_weights(weighpoint, source, steps):
    leader, address = weighpoint.serve("--mirror=bucket")
    replica = weighpoint.serve("--follow", address, data="replica")[1]
    with client.connect(address) as service:
        part = service.create("part", noise(0), ADAMW)
        for seed in range(steps):
            part.step(noise(seed))
        part.commit()
        expected = part.pull()

    def is_copied():
        said = weighpoint.run("status", "--json", address).stdout
        return said.count('"steps_behind": 0') == 2 and '"uncopied": true' not in said

    weighpoint.wait_until(is_copied)
    leader.kill()
    leader.wait()
    shutil.rmtree(weighpoint.folder / "store")
    address = weighpoint.serve(source, replica if source == "--peers" else "bucket")[1]
    with client.connect(address) as service:
        result = service.open("part").step(noise(9), rates=[0], pull=True)
        assert result.version == steps + 1
        assert_equal(result.weights, expected)


def test_a_job_at_rate_zero_leaves_a_loaded_model_also_when_it_heals(weighpoint):
    weighpoint.train("out=first")
    traps = Traps(weighpoint.folder)
    traps.set("worker.committing")
    job = ["job.yaml", "model.path=first/model", "optimizer.lr=0", "commit_every=2"]

    assert "starting it again" in weighpoint.run("train", *job, env=traps.environment).stderr
    models = [weighpoint.folder / out / "model/model.safetensors" for out in ("run", "first")]
    assert_equal(*map(load_file, models))


@pytest.mark.parametrize(("steps", "name"), [(220, ".jsonl"), (9, "model")])
def test_a_full_disk_under_the_run_is_named_and_the_job_resumes(weighpoint, steps, name):
    ranks = Ranks(weighpoint, "commit_every=50")
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (20_000, 20_000))
    ranks.start(0, words=[f"steps={steps}"])
    ranks.start(1, words=[f"steps={steps}"], preexec_fn=limit)

    last = weighpoint.finish(ranks.workers[1], status=1).stderr.splitlines()[-1]
    assert "File too large" in last and name in last
    ranks.workers[0].wait()
    assert {each.suffix or each.name for each in (weighpoint.folder / "run").iterdir()} == {
        ".jsonl",
        "tensorboard",
        "trace",
    }
    ranks.start(words=[f"steps={steps}"])
    ranks.finish()
    assert_as_if_undisturbed(weighpoint)
