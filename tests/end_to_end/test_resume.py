"""A job gives the same bits every time, however it is stopped, killed or spread."""

import signal

import pytest

from tests.end_to_end.ranks import await_steps, outcome

JOB = [
    "model.layers=3",
    "pipeline.stages=3",
    "eval_every=4",
    "lr_schedule={type: cosine, warmup_steps: 5, total_steps: 100000, floor: 0.1}",
]
VARIANTS = [
    ["pipeline.flush_every=7"],
    ["step_every=1", "pipeline.lag=2", "pipeline.predict=msnag", "pipeline.gap_aware=true"],
    ["pipeline.stash=false", "precision=bf16", "clip_norm=0.5", "clip_mode=global"],
    ["pipeline.schedule=sync", "clip_norm=0.5"],
]


def assert_ends_as_if_undisturbed(weighpoint, *job):
    steps = f"steps={len(weighpoint.metrics()) + 30}"
    assert "resuming from step" in weighpoint.train(*job, steps).stderr
    weighpoint.train(*job, steps, "out=undisturbed")
    assert outcome(weighpoint) == outcome(weighpoint, "undisturbed")


def test_threads_transport_and_commits_change_no_bit(weighpoint):
    weighpoint.train(*JOB, "steps=40")
    again = ["train", "job.yaml", *JOB, "steps=40", "out=again", "threads=2", "commit_every=1"]
    weighpoint.run(*again, env={"WEIGHPOINT_SHARED_MEMORY": "0"})
    weighpoint.train(*JOB, "steps=40", "out=other", "seed=1")

    assert outcome(weighpoint) == outcome(weighpoint, "again")
    assert outcome(weighpoint)[1] != outcome(weighpoint, "other")[1]


@pytest.mark.parametrize("variant", VARIANTS)
def test_ctrl_c_loses_nothing(weighpoint, variant):
    for _ in range(2):
        process = weighpoint.start_training(
            *JOB, *variant, until_step=len(weighpoint.metrics()) + 5
        )
        process.send_signal(signal.SIGINT)
        weighpoint.finish(process, status=1)

    assert_ends_as_if_undisturbed(weighpoint, *JOB, *variant)


@pytest.mark.parametrize(
    ("variant", "victim"),
    list(zip(VARIANTS, ["serve", "--rank 0", "--rank 2", "serve"], strict=True)),
)
def test_a_run_goes_on_from_its_last_complete_commit_after_a_kill(weighpoint, variant, victim):
    process = weighpoint.start_training(*JOB, *variant, "commit_every=3", until_step=20)
    weighpoint.signal(victim, "KILL")
    await_steps(weighpoint, 20, process)
    process.kill()
    weighpoint.finish(process, status=-signal.SIGKILL)

    assert_ends_as_if_undisturbed(weighpoint, *JOB, *variant)


def test_evaluations_pass_through_a_deep_pipeline_under_global_clipping(weighpoint):
    deep = ["model.layers=6", "pipeline.stages=6", "step_every=1", "steps=20"]
    weighpoint.train(*deep, "clip_norm=0.5", "clip_mode=global", "eval_every=1", "eval_batches=20")

    assert all("val_loss" in line for line in weighpoint.metrics())


def test_a_finished_run_is_extended_or_left_as_it_is(weighpoint):
    weighpoint.train(*JOB, "steps=8")
    finished = outcome(weighpoint)

    weighpoint.train(*JOB, "steps=8")
    assert outcome(weighpoint) == finished
    assert "the run is at step 8" in weighpoint.train(*JOB, "steps=7", status=1).stderr
    assert outcome(weighpoint) == finished
    assert_ends_as_if_undisturbed(weighpoint, *JOB)


def test_an_empty_service_does_not_start_a_run_afresh(weighpoint):
    weighpoint.train()
    finished = outcome(weighpoint)
    empty = f"services=[{weighpoint.serve()[1]}]"

    for _ in range(2):
        assert "cannot be resumed" in weighpoint.train("steps=9", empty, status=1).stderr
    assert outcome(weighpoint) == finished


def test_separate_workers_on_two_services(weighpoint):
    first, second = (weighpoint.serve(data=name)[1] for name in ("one", "two"))

    for steps, services in [(8, f"[{first}, {second}]"), (20, f"[{second}, {first}]")]:
        job = ["worker", "job.yaml", *JOB, f"steps={steps}", f"services={services}"]
        for worker in [weighpoint.start(*job, "--rank", rank) for rank in range(3)]:
            weighpoint.finish(worker)

    weighpoint.train(*JOB, "steps=20", "out=together")
    assert outcome(weighpoint) == outcome(weighpoint, "together")


def test_ranks_of_different_jobs_refuse_each_other(weighpoint):
    job = ["worker", "job.yaml", f"services=[{weighpoint.serve()[1]}]"]
    workers = [weighpoint.start(*job, f"seed={rank}", "--rank", rank) for rank in range(2)]

    for worker in workers:
        assert "seed" in weighpoint.finish(worker, status=1).stderr


def test_another_job_of_the_same_name_overwrites_nothing(weighpoint):
    shared = [f"services=[{weighpoint.serve()[1]}]", "name=shared"]
    weighpoint.train(*shared)

    assert "seed" in weighpoint.train(*shared, "out=other", "seed=1", status=1).stderr
    assert "resuming from step 6" in weighpoint.train(*shared, "steps=7").stderr


def test_runs_in_folders_of_one_name_stay_apart_on_a_service(weighpoint):
    shared = f"services=[{weighpoint.serve()[1]}]"
    weighpoint.train(shared, "out=a/run")
    weighpoint.train(shared, "out=b/run")

    assert outcome(weighpoint, "a/run") == outcome(weighpoint, "b/run")
    assert "done already" in weighpoint.train(shared, "out=a/run").stderr


def test_steps_at_a_rate_of_zero_are_refused(weighpoint):
    weighpoint.train("lr_schedule.type=cosine")

    longer = ["lr_schedule.type=cosine", "steps=9"]
    assert "keeps its length" in weighpoint.train(*longer, status=1).stderr
    assert "rate is 0" in weighpoint.train(*longer, "lr_schedule.total_steps=6", status=2).stderr


def test_the_built_in_job_gives_each_text_its_own_run(weighpoint):
    weighpoint.run("train", "steps=1", "model.layers=1")
    weighpoint.run("train", "steps=2", "model.layers=1", "data.text=text.txt")

    assert [len(weighpoint.metrics(f"runs/{name}")) for name in ("demo", "text")] == [1, 2]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_job_resumes_on_a_service_that_has_loaded_it_from_a_peer(weighpoint, stop):
    donor, address = weighpoint.serve(data="donor")
    job = [*JOB, *VARIANTS[1], "commit_every=7"]
    process = weighpoint.start_training(*job, f"services=[{address}]", until_step=20)
    process.send_signal(stop)
    weighpoint.finish(process, status=1 if stop == signal.SIGINT else -stop)
    loader = weighpoint.serve("--peers", address, data="loader")[1]
    donor.kill()

    steps = f"steps={len(weighpoint.metrics()) + 30}"
    assert "resuming from step" in weighpoint.train(*job, steps, f"services=[{loader}]").stderr
    weighpoint.train(*job, steps, "out=undisturbed")
    assert outcome(weighpoint) == outcome(weighpoint, "undisturbed")
