"""Commits, rewinds, whole states, and what survives the end of the service."""

import dataclasses
import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import weighpoint
from tests.services.samples import (
    ADAMW,
    assert_equal,
    assert_same_state,
    counter,
    filled,
    level,
    noise,
    refused,
    wait_until,
)

COSINE = {"type": "cosine", "warmup_steps": 3, "total_steps": 20}


@pytest.mark.parametrize("durability", ["step", "commit"])
def test_twenty_steps_equal_ten_a_crash_and_ten(server, service, durability):
    def train(part, steps):
        return [part.step(noise(step)).rate for step in steps]

    whole, broken = (
        service.create(n, noise(99), ADAMW, COSINE, durability=durability) for n in "ab"
    )
    rates = train(whole, range(20))
    expected = whole.get_state()
    train(broken, range(10))
    if durability == "commit":
        broken.commit()
    server.crash()
    broken = service.open("b")
    assert train(broken, range(10, 20)) == rates[10:]
    assert_same_state(broken.get_state(), expected)


def test_a_client_that_is_ahead_of_the_last_commit_is_told(server, service):
    part = counter(service)
    part.step(filled(1), commit=weighpoint.Commit(tag=7, metadata=b"\0loader"))
    part.step(filled(2))
    wait_until(lambda: part.describe().durable_version == 1)
    server.crash()
    with refused(weighpoint.Conflict, "the writer is at version 2") as raised:
        part.step(filled(4))
    assert "is at version 1" in str(raised.value)
    (commit,) = part.describe().commits
    assert (commit.tag, commit.version, commit.metadata) == (7, 1, b"\0loader")
    part.refresh()
    assert level(part.pull()) == -1


@pytest.mark.parametrize(("manual", "version"), [(False, 1), (True, 0)])
def test_a_clean_exit_commits_unless_commits_are_manual(server, service, manual, version):
    counter(service, manual_commits=manual).step(filled(1))
    server.restart()
    assert level(service.open("part").pull()) == -version


def test_a_handle_goes_on_after_a_restart_only_if_that_lost_nothing(server, service):
    part = counter(service)
    part.step(filled(1))
    for _ in range(2):
        server.restart()
    assert level(part.step(filled(2), pull=True).weights) == -3
    server.crash()
    with refused(weighpoint.Conflict, "is at version 1"):
        part.step(filled(4))
    part.refresh()
    part.push(filled(8))
    server.restart()
    with refused(weighpoint.Conflict, "restarted"):
        part.pull()


def test_commits_by_time(server):
    with weighpoint.connect(server.address) as service:
        part = counter(service, commit_seconds=0.01)
        part.step(filled(1))
        wait_until(lambda: part.describe().durable_version == 1)
        assert [commit.automatic for commit in part.describe().commits] == [True]


@pytest.mark.parametrize("durability", ["step", "commit"])
def test_rewinding_to_kept_commits(server, service, durability):
    part = counter(service, durability=durability)
    for tag in 10, 20, 30:
        part.step(filled(1))
        part.commit(tag, metadata=bytes([tag]), keep=tag == 10)
    part.step(filled(1))
    with refused(weighpoint.NotFound, "no commit 20"):
        part.rewind(20)
    assert part.rewind().version == 3
    assert [commit.metadata for commit in part.rewind(10).commits] == [bytes([10])]
    with refused(weighpoint.Conflict, "what a restart would load"):
        part.release(commits=[10])
    server.crash()
    part = service.open("part")
    assert level(part.step(filled(5), pull=True).weights) == -6
    part.commit()
    part.release(commits=[10])
    assert [commit.tag for commit in part.describe().commits] == [2]


def test_a_deleted_component_stays_deleted(server, service):
    counter(service).commit(keep=True)
    with refused(weighpoint.AlreadyExists, "'part'"):
        counter(service)
    service.delete("part")
    server.crash()
    assert service.list() == []


@pytest.mark.parametrize(("donor_steps", "own_steps"), [(0, 0), (0, 2), (2, 0), (1, 3)])
def test_a_loaded_state_is_what_steps_go_on_from(service, donor_steps, own_steps):
    donor = service.create("donor", noise(0), ADAMW)
    part = service.create("part", {"other": np.zeros(3)}, {"type": "sgd"})
    for step in range(donor_steps):
        donor.step(noise(step))
    for _ in range(own_steps):
        part.step({"other": np.ones(3)})
    part.push({"other": np.ones(3)})
    loaded = donor.get_state()
    part.set_state(loaded)
    assert_equal(part.step(noise(7), rates=[0], pull=True).weights, loaded.weights)
    donor.step(noise(7), rates=[0])
    assert_same_state(part.get_state(), donor.get_state())


def test_a_wrong_state_changes_nothing(service):
    part = service.create("part", noise(0), ADAMW)
    part.step(noise(1))
    state = part.get_state()
    for moments, cause in [
        ({"w": {"exp_avg": np.zeros(3)}}, "'exp_avg' of tensor 'w' has shape [96, 101], not [3]"),
        ({"w": {"velocity": np.zeros(3)}}, "keeps no 'velocity'"),
        ({"x": {"exp_avg": np.zeros(3)}}, "no tensor 'x'"),
    ]:
        with refused(weighpoint.Invalid, cause):
            part.set_state(dataclasses.replace(state, weights=filled(0), moments=moments))
    assert_same_state(part.get_state(), state)
    assert part.get_state(describe_only=True).moments["b"] == {"exp_avg": None, "exp_avg_sq": None}


def test_eight_read_the_state_while_steps_go_on(service):
    shapes = {"w": (400_000,)}
    part = service.create("part", noise(0, shapes), ADAMW, durability="commit")
    by_version = {0: part.get_state()}
    with ThreadPoolExecutor(8) as threads:
        loads = [threads.submit(lambda: service.open("part").get_state()) for _ in range(16)]
        while part.version < 2 or not all(load.done() for load in loads):
            version = part.step(noise(1, shapes)).version
            by_version[version] = part.get_state()
    for load in loads:
        assert_same_state(load.result(), by_version[load.result().version])


@pytest.mark.parametrize("durability", ["step", "commit"])
def test_a_disk_that_takes_no_more_is_an_error_until_there_is_room(serve, durability):
    server = serve()
    with weighpoint.connect(server.address) as service:
        part = counter(service, durability=durability)
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1024, limits[1]))
        with refused(weighpoint.Error, "File too large"):
            part.step(filled(1))
            part.commit()
        assert durability == "step" or "File too large" in part.describe().commit_error
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
        part.step(filled(2))
        part.commit()
        server.crash()
        assert level(service.open("part").pull()) == (-2 if durability == "step" else -3)


def test_a_client_with_its_own_optimizer(server, service):
    part = service.create("part", filled(0), client_steps=True, durability="commit")
    state = {**filled(1), "w.momentum": np.ones((2, 3))}
    part.store(state, metadata=b'{"step": 1}', commit=True)
    part.store(filled(2))
    assert (part.version, level(part.pull())) == (2, 2)
    for call in lambda: part.push(filled(1)), part.step, part.measure, lambda: part.pull(ahead=1):
        with refused(weighpoint.Conflict, "its client does the stepping"):
            call()
    server.crash()
    part = service.open("part")
    assert_equal(part.pull(), state)
    assert (part.version, part.describe().settings.metadata) == (1, b'{"step": 1}')
    with refused(weighpoint.Invalid, "with client_steps there is no optimizer"):
        service.create("both", filled(0), ADAMW, client_steps=True)
    with refused(weighpoint.Conflict, "the service steps it"):
        service.create("stepped", filled(0)).store(filled(1))
