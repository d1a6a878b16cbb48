"""Stashes: leases, declared ones, and spilling."""

import time

import numpy as np

import weighpoint
from tests.services.samples import SGD, assert_equal, counter, filled, level, refused, wait_until


def test_a_stash_stays_as_it_was_sent_until_it_is_released(service):
    part = counter(service)
    first = part.step(filled(1), pull=weighpoint.Pull(stash=True, dtype="fp16")).weights
    part.step(filled(1))
    again = part.pull(from_stash=first.stash, dtype="fp16", names=["b"])
    assert (again.version, list(again), level(again)) == (1, ["b"], -1)
    with refused(weighpoint.Invalid, "is in fp16, not bf16"):
        part.pull(from_stash=first.stash, dtype="bf16")
    part.release(first.stash)
    part.release(first.stash)
    with refused(weighpoint.NotFound, "it was released"):
        part.step(filled(1), stash=first.stash)
    assert level(part.pull()) == -2


def test_a_loop_leaves_no_stash_behind(service):
    part = counter(service)
    for _ in range(10):
        part.step(filled(1), stash=part.pull(ahead=1, stash=True).stash)
    assert (part.describe().stash_count, part.describe().stash_bytes) == (0, 0)


def test_a_lease_runs_out_unless_the_stash_is_used(server):
    with weighpoint.connect(server.address) as service:
        part = counter(service)
        idle, used = (part.pull(stash=True, lease=lease).stash for lease in (0.1, 1))
        until = time.monotonic() + 1.6
        while time.monotonic() < until:
            part.pull(from_stash=used)
            time.sleep(0.05)
        with refused(weighpoint.NotFound, "its lease ran out"):
            part.pull(from_stash=idle)
        wait_until(lambda: part.describe().stash_count == 0)


def test_declared_stashes_are_found_by_version_and_held_by_commits(server, service):
    ahead = weighpoint.Declared(until_version=4, ahead=2, predict="linear")
    part = counter(service, declare=[weighpoint.Declared(until_version=2)])
    part.step(filled(1), declare=[ahead])
    assert level(part.pull(version=0)) == 0
    part.step(filled(1))
    part.commit()
    server.crash()
    part.refresh()
    assert level(part.pull(version=1, ahead=2, predict="linear")) == -3
    assert part.step(filled(1), stash=(1, ahead)).gap > 0
    part.step(filled(1))
    assert part.describe().stash_count == 0


def test_stashes_spill_past_the_memory_limit(serve, shared_memory):
    size = 1 << 20
    with weighpoint.connect(
        serve("--memory", "20M").address, shared_memory=shared_memory
    ) as service:
        part = service.create("part", {"w": np.arange(size) / 1}, SGD, durability="commit")
        wanted = weighpoint.Pull(stash=True)
        views = [part.step({"w": np.ones(size)}, pull=wanted).weights for _ in range(10)]
        wait_until(lambda: part.describe().stash_bytes + part.describe().state_bytes <= 20 << 20)
        assert part.describe().stash_count == 10
        for view in views:
            assert_equal(part.pull(from_stash=view.stash), view)
        assert part.step({"w": np.ones(size)}, stash=views[0].stash).gap == 9 * size**0.5
