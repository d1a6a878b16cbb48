"""Workers that a launcher starts wait for what is lost, and end when there is no hope."""

import contextlib
import os
import re
import resource
import shutil
import signal

import pytest

import weighpoint as client
from tests.end_to_end.ranks import (
    ENDLESS,
    Ranks,
    await_line,
    await_steps,
    commit_tags,
    last_step,
)

DEEP = ["model.layers=3", "pipeline.stages=3", "eval_every=4"]


def test_workers_wait_for_a_killed_partner_or_service(weighpoint):
    ranks = Ranks(weighpoint, "pipeline.replicas=2", "commit_every=3", count=4, services=2)
    ranks.start()
    for index in range(2):
        ranks.await_steps(10)
        ranks.restart_service(index)
        ranks.await_steps(10)
        ranks.workers[1 + index].kill()
        ranks.start(1 + index)
    ranks.await_steps(10)
    ranks.assert_ends_as_if_undisturbed()


def test_a_process_that_is_told_to_end_loses_no_step_and_is_waited_for(weighpoint):
    ranks = Ranks(weighpoint, *DEEP, "commit_seconds=1e6", count=3, services=2)
    ranks.start()
    for rank in 2, 0:
        ranks.await_steps(10)
        ranks.workers[rank].terminate()
        weighpoint.finish(ranks.workers[rank], status=1)
        with client.connect(ranks.addresses[0]) as service:
            assert service.list()[0].durable_version >= last_step(weighpoint)
        ranks.start(rank)
    for index in range(2):
        ranks.await_steps(10)
        ranks.services[index].terminate()
        assert weighpoint.finish(ranks.services[index]).stderr == ""
        assert commit_tags(weighpoint, f"store{index}")[-1] >= last_step(weighpoint)
        ranks.start_service(index)
    ranks.await_steps(10)
    ranks.assert_ends_as_if_undisturbed()


@pytest.mark.parametrize("victim", [" serve", "--rank 1"])
def test_train_replaces_a_process_that_is_told_to_end(weighpoint, victim):
    train = weighpoint.start_training("commit_seconds=1e6", until_step=10)
    weighpoint.signal(victim, "TERM")
    await_line(train, "was told to end; starting it again")
    assert int(await_line(train, "resuming from step").split()[-1]) >= 10
    await_steps(weighpoint, 10, train)


def test_a_signal_to_all_processes_at_once_loses_no_step(weighpoint):
    train = weighpoint.start_training("commit_seconds=1e6", until_step=10)
    for pid in weighpoint.process_id(" serve"), *weighpoint.processes():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)

    weighpoint.finish(train, status=1)
    assert commit_tags(weighpoint, "run")[-1] == last_step(weighpoint)


def test_a_running_job_waits_while_its_service_is_empty(weighpoint):
    ranks = Ranks(weighpoint, "commit_every=3")
    ranks.start()
    ranks.await_steps(10)
    ranks.services[0].kill()
    ranks.services[0].wait()
    backup = weighpoint.serve(
        data=shutil.move(weighpoint.folder / "store0", weighpoint.folder / "old")
    )[1]
    metrics = weighpoint.folder / "run/metrics.jsonl"
    aside = metrics.rename(weighpoint.folder / "aside")  # so that only the workers know of the run
    ranks.start_service()

    assert "no service has its 'run/" in await_line(ranks.workers[0], "waiting until the services")
    aside.rename(metrics)
    with client.connect(ranks.addresses[0]) as empty, client.connect(backup) as full:
        assert empty.list() == []
        for each in full.list():
            empty.load_from_peers(each.name, [backup])
    ranks.await_steps(10)
    ranks.assert_ends_as_if_undisturbed()


def test_an_error_that_no_retry_cures_ends_all_ranks(weighpoint):
    ranks = Ranks(weighpoint, *DEEP, "optimizer={type: sgd, lr: 1e30}", count=3)
    ranks.start()

    for said in ranks.finish(status=1):
        assert "the model has diverged" in said.splitlines()[-1]
        assert "goes on after" not in said and "failed 11 times" not in said


def test_a_namesake_with_other_settings_leaves_a_running_job_alone(weighpoint):
    ranks = Ranks(weighpoint)
    ranks.start()
    ranks.await_steps(1)
    other = ["worker", "job.yaml", ENDLESS, f"services={ranks.addresses[0]}", "seed=1", "--rank=0"]

    assert "running with other settings" in weighpoint.run(*other, status=1).stderr
    ranks.await_steps(1)
    for worker in ranks.workers:
        worker.terminate()
    assert not re.search("goes on after|resuming", ranks.finish(status=1)[1])


def test_the_last_commit_waits_for_room(weighpoint):
    ranks = Ranks(weighpoint)
    ranks.start(words=["steps=2"])
    ranks.finish()
    ranks.restart_service()  # which begins its files anew
    service = ranks.services[0].pid
    limits = resource.prlimit(service, resource.RLIMIT_FSIZE)
    # Enough to record a rewind, but not a commit.
    resource.prlimit(service, resource.RLIMIT_FSIZE, (20_000, limits[1]))
    ranks.start(words=["steps=9", "commit_every=4"])

    assert "File too large" in await_line(ranks.workers[0], "waiting for room")
    resource.prlimit(service, resource.RLIMIT_FSIZE, limits)
    assert "goes on after" not in ranks.finish()[1]
    assert commit_tags(weighpoint, ranks.addresses[0]) == [9]
