"""A replica keeps up with its leader, and gives up nothing for one that has lost its store."""

import json
import shutil

import numpy as np
import pytest

import weighpoint
from tests.services.relay import Relay
from tests.services.samples import (
    ADAMW,
    assert_equal,
    assert_same_state,
    noise,
    refused,
    wait_until,
)
from weighpoint import Declared

BULK = {"w": (1_100_003,), "b": (5,)}  # weights of more than one block


def connect(server):
    return weighpoint.connect(server.address, timeout=60)


def outline(server):
    with connect(server) as service:
        return {
            each.name: (each.durable_version, [(c.tag, c.version, c.keep) for c in each.commits])
            for each in service.list()
        }


def state(server, name="part"):
    with connect(server) as service:
        return service.open(name).get_state()


def status(server):
    (found,) = json.loads(server.runner.run("status", server.address, "--json").stdout)
    return found


def await_copy(leader, replica):
    wait_until(lambda: outline(replica) == outline(leader))


def lose_store(server, backup=None):
    server.kill()
    shutil.rmtree(server.runner.folder / "store")
    if backup:
        shutil.copytree(backup, server.runner.folder / "store")


@pytest.fixture
def replica(serve, server):
    return serve("--follow", server.address)


def test_steps_are_replayed_to_the_same_bits_across_restarts(server, replica):
    with connect(server) as service:
        part = service.create("part", noise(0), ADAMW, gap_aware=True, clip_norm=0.5)
        for victim in [None, replica, server, replica]:
            if victim:
                victim.crash()
            for seed in range(9):  # the leader commits every six
                view = part.pull(ahead=1, stash=True)
                part.push({"b": noise(seed)["b"]})
                part.step(noise(seed + 1), stash=view.stash)
                if seed % 2:
                    await_copy(server, replica)
            await_copy(server, replica)
            assert_same_state(state(replica), part.get_state())
        server.kill()
        replica.crash()
        assert state(replica).version == 36


def test_commits_rewinds_releases_and_deletions_arrive(server, replica):
    with connect(server) as service, connect(replica) as copy:
        part = service.create("part", noise(0, BULK), ADAMW, durability="commit")
        part.step(noise(1, BULK), declare=[Declared(until_version=9, ahead=2)])
        part.commit(7, metadata=b"seven", keep=True)
        kept, stashed = part.get_state(), part.pull(version=1, ahead=2)
        part.step(noise(2, BULK))
        part.commit(8, keep=True)
        await_copy(server, replica)
        assert_same_state(state(replica), part.get_state())
        assert copy.describe("part").commits[0].metadata == b"seven"
        assert_equal(copy.open("part").pull(version=1, ahead=2), stashed)

        part.rewind(7)
        await_copy(server, replica)
        assert_same_state(state(replica), kept)
        part.release(commits=[8])
        await_copy(server, replica)

        replica.kill()
        service.delete("part")
        service.create("other", noise(3))
        server.crash()
        replica.start()
        wait_until(lambda: list(outline(replica)) == ["other"])


def test_a_replica_refuses_writes(server, replica):
    with connect(server) as service, connect(replica) as copy:
        service.create("part", noise(0))
        await_copy(server, replica)
        part = copy.open("part")
        for write in [
            lambda: copy.create("more", noise(0)),
            lambda: copy.delete("part"),
            lambda: copy.load_from_peers("part", [server.address]),
            lambda: part.pull(stash=True),
            lambda: copy.open("part").step(noise(1)),
            part.commit,
            part.rewind,
        ]:
            with refused(weighpoint.Conflict, f"only serves reads: write to {server.address}"):
                write()
        assert_equal(part.pull(), noise(0))


@pytest.mark.parametrize("is_empty", [True, False])
def test_a_leader_that_lost_its_store_takes_nothing_away(server, replica, is_empty, tmp_path):
    with connect(server) as service:
        part = service.create("part", noise(0), ADAMW)
        service.create("gone", noise(0))
        await_copy(server, replica)
        server.kill()
        shutil.copytree(server.runner.folder / "store", tmp_path / "backup")
        server.start()
        part.step(noise(1))
        expected = part.get_state()
        await_copy(server, replica)
    before = outline(replica)

    lose_store(server, None if is_empty else tmp_path / "backup")
    server.start()
    with connect(server) as service:
        usurper = service.create("part", noise(0), ADAMW) if is_empty else service.open("part")
        for seed in range(3):
            usurper.step(noise(5 + seed))
        service.create("zebra", noise(0))
    wait_until(lambda: "zebra" in outline(replica))
    replica.crash()
    wait_until(lambda: "'part' is kept as it is" in status(replica).get("leader_error", ""))
    assert before.items() <= outline(replica).items()
    assert_same_state(state(replica), expected)
    assert "does not descend" in server.runner.run("status", server.address).stdout


def test_the_replica_is_the_donor_and_then_follows_again(server, replica):
    with connect(server) as service:
        ahead = service.create("part", noise(0), ADAMW)
        ahead.step(noise(1))
        expected = ahead.get_state()
        await_copy(server, replica)
        replica.kill()
        ahead.step(noise(2))
        lose_store(server)
        replica.start()
        server.options = ("--peers", replica.address)
        server.start()

        with refused(weighpoint.Conflict, "at version 1"):
            ahead.pull()
        part = service.open("part")
        assert_same_state(part.get_state(), expected)
        part.step(noise(3))
        await_copy(server, replica)
        assert_same_state(state(replica), part.get_state())


def test_a_commit_that_is_damaged_or_cut_off_never_counts(serve, server):
    with connect(server) as service, Relay(server.address) as relay:
        part = service.create("part", noise(0), ADAMW, durability="commit")
        replica = serve("--follow", relay.address)
        await_copy(server, replica)
        before = outline(replica)
        replica.kill()
        part.commit(1, keep=True)
        part.step(noise(1))
        part.commit(2, keep=True)
        mark = part.pull()["w"].tobytes()[:8]
        relay.on_answer = lambda body: body.replace(mark, bytes(8))
        replica.start()
        wait_until(lambda: "checksum" in status(replica).get("leader_error", ""))
        assert outline(replica) == before

        def kill_at_mark(body):
            if mark in body:
                replica.process.kill()
            return body.replace(mark, bytes(8))

        relay.on_answer = kill_at_mark
        replica.process.wait(60)
        replica.options = ()
        replica.start()
        assert outline(replica) == before


def test_status_shows_the_work_at_risk(server, replica):
    def copies():
        return status(server)["components"][0]["copies"]

    with connect(server) as service:
        part = service.create("part", {"w": np.ones(3, np.float32)})
        part.step({"w": np.ones(3, np.float32)})
        wait_until(lambda: [copy["version"] for copy in copies()] == [1])
        assert (copies()[0]["steps_behind"], copies()[0]["seconds_behind"]) == (0, 0)
        assert status(replica)["leader"] == server.address
        replica.kill()
        for _ in range(2):
            part.step({"w": np.ones(3, np.float32)})
        wait_until(lambda: copies()[0]["seconds_behind"] and copies()[0]["problem"])
    disk, copy = server.runner.run("status", server.address).stdout.splitlines()[-2:]
    assert disk == "Not on the disk: nothing"
    assert copy.startswith(f"Not on replica {replica.address}: 2 steps, ")
    assert copy.endswith(" s; it is not connected")
