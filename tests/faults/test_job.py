"""However its processes are killed or stalled, a job ends with the bits of an undisturbed run."""

import os
import random
import shutil
import signal
import time
from functools import partial

import pytest

import weighpoint as client
from tests.end_to_end.ranks import (
    Ranks,
    assert_as_if_undisturbed,
    await_line,
    await_steps,
    commit_tags,
    last_step,
    outcome,
)
from tests.faults.traps import Traps, points

JOB = [
    "model.layers=4",
    "pipeline={stages: 4, schedule: async}",
    "eval_every=5",
    "commit_every=3",
    "keep_last=2",
    "keep_best=1",
    "lr_schedule={type: cosine, warmup_steps: 5, total_steps: 1000000, floor: 0.1}",
]
VICTIMS = [" serve", *(f"--rank {rank}" for rank in range(4))]
SERVICE_POINTS = ["step.published", "store.before_batch", "store.after_batch"]


@pytest.fixture
def traps(weighpoint):
    return Traps(weighpoint.folder)


def test_an_async_job_of_four_stages_under_kills(weighpoint, traps, pytestconfig):
    chance = random.Random(pytestconfig.getoption("fault_seed"))
    log = weighpoint.folder / "log"
    with log.open("w") as stderr:
        train = weighpoint.start_training(*JOB, env=traps.environment, stderr=stderr)
    while_resuming = [*points("resume"), "commit.rewound"]
    faults = [*points("worker"), *SERVICE_POINTS, *while_resuming, *VICTIMS]
    kills = 0
    while kills <= pytestconfig.getoption("kills"):
        for fault in chance.sample(faults, len(faults)):
            time.sleep(chance.uniform(0, 0.02))
            if fault not in VICTIMS:
                traps.set(fault)
            if fault in VICTIMS or fault in while_resuming:
                weighpoint.signal(fault if fault in VICTIMS else chance.choice(VICTIMS), "KILL")
            weighpoint.wait_until(traps.are_sprung)
            kills += 2 if fault in while_resuming else 1
            await_steps(weighpoint, 12, train)
    train.terminate()
    weighpoint.finish(train, status=1)
    assert log.read_text().count("was killed by signal 9") >= len(faults)

    for point in points("ending"):
        traps.set(point)
        steps = f"steps={(last_step(weighpoint) // 5 + 4) * 5}"  # which are evaluated anyway
        result = weighpoint.run("train", "job.yaml", *JOB, steps, env=traps.environment)
        assert "was killed by signal 9" in result.stderr
    assert_as_if_undisturbed(weighpoint, *JOB)
    assert sorted(os.listdir(weighpoint.folder / "run")) == sorted(
        os.listdir(weighpoint.folder / "undisturbed")
    )
    print({"kills": kills + len(points("ending")), "steps": last_step(weighpoint)})


def has_copy_of_step(replica, step):
    with client.connect(replica) as service:
        return min((each.version for each in service.list()), default=-1) >= step


def test_an_async_job_of_four_stages_loses_a_disk_and_recovers_from_the_replica(weighpoint):
    ranks = Ranks(weighpoint, *JOB, count=4, services=2)
    replicas = [
        weighpoint.serve("--follow", address, data=f"replica{index}")[1]
        for index, address in enumerate(ranks.addresses)
    ]
    ranks.start()
    for index, replica in enumerate(replicas):
        ranks.await_steps(20)
        weighpoint.wait_until(partial(has_copy_of_step, replica, last_step(weighpoint)))
        ranks.services[index].kill()
        ranks.services[index].wait()
        shutil.rmtree(weighpoint.folder / f"store{index}")
        ranks.start_service(index, "--peers", replica)
    ranks.await_steps(20)
    ranks.assert_ends_as_if_undisturbed()


def test_one_rank_decides_which_commits_go(weighpoint, traps):
    """Two could each release the commit that the other keeps for the replicas."""
    ranks = Ranks(weighpoint, "commit_every=3")
    traps.set("worker.pruning.always")
    ranks.start(0, words=["steps=10"], env=traps.environment)
    ranks.start(1, words=["steps=10"])
    ranks.finish()
    assert commit_tags(weighpoint, ranks.addresses[0]) == [10]


def test_a_pause_leaves_only_its_own_commit_however_slow_the_pruning(weighpoint, traps):
    ranks = Ranks(weighpoint, "model.layers=3", "pipeline.stages=3", count=3)
    traps.set("worker.pruning.slow")
    ranks.start(env=traps.environment)
    ranks.await_steps(10)
    ranks.services[0].terminate()
    weighpoint.finish(ranks.services[0])
    assert commit_tags(weighpoint, "store0") == [last_step(weighpoint)]


def stall_last_rank(ranks, traps, point, **options):
    traps.set(f"{point}.stall")
    ranks.start(1, env=traps.environment, **options)
    ranks.weighpoint.wait_until(traps.are_sprung)
    os.waitid(os.P_PID, ranks.workers[1].pid, os.WSTOPPED)
    return ranks.workers[1]


def assert_is_shut_out(weighpoint, stalled):
    stalled.send_signal(signal.SIGCONT)
    return weighpoint.finish(stalled, status=1).stderr


@pytest.mark.parametrize("point", points("worker", "resume"))
def test_a_stalled_worker_is_replaced_and_cannot_write(weighpoint, traps, point):
    ranks = Ranks(weighpoint, "commit_every=3", "eval_every=10")
    ranks.start(words=["steps=10"])
    ranks.finish()
    ranks.start(0, words=["steps=30"])
    stalled = stall_last_rank(ranks, traps, point, words=["steps=30"])
    ranks.start(1, words=["steps=30"])
    ranks.finish()
    finished = outcome(weighpoint), weighpoint.run("status", "--json", ranks.addresses[0]).stdout

    assert_is_shut_out(weighpoint, stalled)
    assert outcome(weighpoint) == finished[0]
    assert weighpoint.run("status", "--json", ranks.addresses[0]).stdout == finished[1]
    assert_as_if_undisturbed(weighpoint, *ranks.job)


def test_a_stalled_worker_does_not_take_its_place_back(weighpoint, traps):
    ranks = Ranks(weighpoint, "commit_every=3")
    ranks.start(0)
    stalled = stall_last_rank(ranks, traps, "worker.recorded")
    ranks.start(1)
    ranks.await_steps(10)

    assert "another process has joined as rank 1" in assert_is_shut_out(weighpoint, stalled)
    ranks.await_steps(10)
    ranks.assert_ends_as_if_undisturbed()


def test_a_partner_that_takes_no_more_bytes_holds_nobody_up(weighpoint, traps):
    """Its neighbour is in the middle of sending more than the sockets hold."""
    wide = ["model={layers: 2, width: 16, heads: 1, context: 4}", "micro_batch=32768"]
    ranks = Ranks(weighpoint, *wide, "step_every=1", "eval_batches=1")
    ranks.start(0)
    stall_last_rank(ranks, traps, "worker.recorded")
    ranks.start(1)
    ranks.await_steps(1)


def test_a_stalled_worker_does_not_replace_a_later_model(weighpoint, traps):
    ranks = Ranks(weighpoint, "eval_every=5")
    ranks.start(0, words=["steps=5"])
    stalled = stall_last_rank(ranks, traps, "ending.model_written", words=["steps=5"])
    ranks.start(1, words=["steps=5"])
    ranks.finish()
    ranks.start(words=["steps=10"])
    ranks.finish()

    assert_is_shut_out(weighpoint, stalled)
    assert_as_if_undisturbed(weighpoint, *ranks.job)


def test_train_gives_up_on_a_process_that_dies_at_one_step_again_and_again(weighpoint, traps):
    traps.set("worker.recorded.always")
    result = weighpoint.run(
        "train", "job.yaml", "pipeline.stages=1", env=traps.environment, status=1
    )

    last = result.stderr.splitlines()[-1]
    assert "failed 11 times without getting past step 1: stage 0" in last and "signal 9" in last
    assert not weighpoint.processes()


def test_workers_give_up_on_a_partner_that_does(weighpoint, traps):
    ranks = Ranks(weighpoint)
    traps.set("resume.opening_metrics.always")
    ranks.start(0)
    for _ in range(11):
        ranks.start(1, env=traps.environment)
        weighpoint.finish(ranks.workers[1], status=-signal.SIGKILL)

    said = weighpoint.finish(ranks.workers[0], status=1).stderr
    assert "failed 11 times without getting past step 0: " in said


def test_train_replaces_a_worker_that_hangs_or_is_stopped(weighpoint, traps):
    job = ["commit_every=3", "lr_schedule.type=constant"]
    train = weighpoint.start_training(*job, "hang_seconds=0.5", until_step=4, env=traps.environment)
    for trap, notice in ("hang", "has hung for"), ("stall", "has been stopped for"):
        traps.set(f"pass.begun.{trap}")
        await_line(train, notice)
        await_line(train, "starting it again")
        await_steps(weighpoint, 8, train)
    train.terminate()
    weighpoint.finish(train, status=1)

    weighpoint.train(*job, f"steps={last_step(weighpoint) + 5}")
    assert_as_if_undisturbed(weighpoint, *job)
