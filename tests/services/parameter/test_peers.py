"""A service loads a component from its peers, whatever happens to them or to it meanwhile."""

import contextlib
import resource
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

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
from weighpoint import Commit, Declared

LARGE = {"w": (4_000_003,), "b": (5,)}
LARGE_BYTES = 48e6  # with AdamW's moments: 13 blocks, where a donor is asked for 4 at a time
SCHEDULE = {"type": "cosine", "warmup_steps": 2, "total_steps": 20}


@pytest.fixture
def start(serve):
    """Starts services that have a connection, `service`, and on request a `relay` in front."""
    with contextlib.ExitStack() as stack:

        def one(*options, relayed=False):
            server = serve("--threads", 1, *options)
            server.service = stack.enter_context(weighpoint.connect(server.address, timeout=60))
            if relayed:
                server.relay = stack.enter_context(Relay(server.address))
            return server

        yield one


@pytest.fixture
def nobody():
    """An address at which connections are refused."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


def trained(server, steps, shapes=None, seed=0, name="part", **options):
    extra = [shapes] if shapes else []
    options = {"durability": "commit", "lr_schedule": SCHEDULE, **options}
    part = server.service.create(name, noise(seed, *extra), ADAMW, **options)
    for step in range(steps):
        part.step(noise(100 + step, *extra))
    return part


def midway(relay, action, after_bytes=6e6):
    """Runs the action once, when so many bytes have come, before more of them pass."""
    left = [action]

    def watch(body):
        if left and relay.answer_bytes > after_bytes:
            left.pop()()
        return body

    relay.on_answer = watch
    return lambda: not left


def commits(part):
    return [(c.tag, c.version, c.keep, c.metadata) for c in part.describe().commits]


@pytest.mark.parametrize("durability", ["step", "commit"])
def test_everything_comes_along_and_survives_a_crash(start, durability):
    donor, loader = start("--memory", "1K"), start()
    theirs = trained(donor, 1, durability=durability, clip_norm=0.5, metadata=b"of the definition")
    theirs.commit(7, metadata=b"kept", keep=True)
    kept = theirs.get_state()
    theirs.step({"w": np.full((96, 101), np.inf, np.float32)})
    theirs.step({"b": noise(1)["b"]}, commit=Commit(tag=8, metadata=b"last"))
    wait_until(lambda: len(commits(theirs)) == 2)
    theirs.step(noise(2), declare=[Declared(until_version=9, ahead=2)])
    leased = theirs.pull(ahead=1, stash=True)

    ours = loader.service.load_from_peers("part", [donor.address])

    assert_equal(ours.pull(from_stash=leased.stash), leased)
    loader.crash()
    ours = loader.service.open("part")
    assert_same_state(ours.get_state(), theirs.get_state())
    assert ours.describe().settings == theirs.describe().settings
    assert ours.describe().skipped_steps == 1
    assert commits(ours) == [(7, 1, True, b"kept"), (8, 3, False, b"last"), (4, 4, False, b"")]
    if durability == "step":
        assert_equal(ours.pull(from_stash=leased.stash), leased)
    for part in ours, theirs:
        part.step(noise(3))
    assert_same_state(ours.get_state(), theirs.get_state())
    assert_equal(ours.pull(version=4, ahead=2), theirs.pull(version=4, ahead=2))
    ours.rewind(7)
    assert_same_state(ours.get_state(), kept)


def test_between_any_two_versions_and_nothing_old_comes_back(start):
    donor, loader = start(), start()
    for own, given in [(None, 0), (0, 0), (0, 3), (2, 2), (1, 3), (3, 0)]:
        name = f"from {own} to {given}"
        theirs = trained(donor, given, name=name)
        old = None if own is None else trained(loader, own, seed=1, name=name, durability="step")
        if old:
            old.push(noise(9))

        ours = loader.service.load_from_peers(name, [donor.address], allow_older=own == 3)

        assert_same_state(ours.get_state(), theirs.get_state())
        if old:
            with refused(weighpoint.Conflict, "loaded"):
                old.step(noise(9))
        for part in ours, theirs:
            loaded = part.pull()
            assert_equal(part.step(noise(5), rates=[0], pull=True).weights, loaded)
        assert_same_state(ours.get_state(), theirs.get_state())


def test_a_client_s_own_optimizer_and_own_kept_commits(start):
    donor, loader = start(), start()
    theirs = donor.service.create("part", noise(0), client_steps=True, durability="commit")
    theirs.store({"x": np.arange(3.0)}, metadata=b"scalars", commit=Commit(tag=1, keep=True))
    old = trained(loader, 0)
    for tag, keep in (1, True), (2, True), (3, False):
        old.commit(tag, metadata=b"own", keep=keep)

    ours = loader.service.load_from_peers("part", [donor.address])

    assert_equal(ours.pull(), {"x": [0, 1, 2]})
    assert ours.describe().settings.metadata == b"scalars"
    assert commits(ours) == [(2, 0, True, b"own"), (1, 1, True, b"")]


def test_with_no_donor_each_peer_s_reason_is_given(start, nobody):
    empty, behind, stopped, loader = (start() for _ in range(4))
    trained(behind, 1)
    before = trained(loader, 2).get_state()
    stopped.stall()
    reasons = {
        nobody: "it cannot be reached",
        empty.address: "it has no such component",
        loader.address: "it is this service",
        stopped.address: "it stalled for 3 seconds",
        behind.address: "it has version 1, which is older than 2",
    }

    with pytest.raises(weighpoint.Conflict, match="there is no donor") as raised:
        loader.service.load_from_peers("part", list(reasons), stall_seconds=3)

    for address, reason in reasons.items():
        assert f"{address}: {reason}" in str(raised.value)
    assert_same_state(loader.service.open("part").get_state(), before)
    with refused(weighpoint.NotFound, "there is no donor"):
        loader.service.load_from_peers("other", [nobody, empty.address])
    for peers, cause in [([], "1 to 64"), (["host"], "HOST:PORT"), (nobody, "a list")]:
        with refused(weighpoint.Invalid, cause):
            loader.service.load_from_peers("other", peers)
    assert [each.name for each in loader.service.list()] == ["part"]


def test_only_the_most_advanced_donors_with_the_same_bytes_share_the_work(start):
    donors = [start(relayed=True) for _ in range(4)]
    behind, first, other, second = donors
    trained(behind, 0, LARGE)
    trained(other, 1, LARGE, seed=1)
    trained(first, 1, LARGE)
    expected = trained(second, 1, LARGE).get_state()
    both_send = threading.Barrier(2, timeout=30)
    for each in first, second:
        midway(each.relay, both_send.wait)

    ours = start().service.load_from_peers("part", [each.relay.address for each in donors])

    assert_same_state(ours.get_state(), expected)
    sent = [each.relay.answer_bytes / LARGE_BYTES for each in donors]
    assert max(sent[0], sent[2]) < 0.001 and min(sent[1], sent[3]) > 0.1 and sum(sent) < 1.01


def kill(donor):
    return midway(donor.relay, lambda: (donor.kill(), donor.relay.cut()))


def stall(donor):
    def stop():
        donor.stall()

    return midway(donor.relay, stop, after_bytes=1e3)


def corrupt(donor, after_bytes=6e6, least_bytes=1000):
    flipped = []

    def flip(body):
        if flipped or donor.relay.answer_bytes < after_bytes or len(body) < least_bytes:
            return body
        flipped.append(middle := len(body) // 2)
        return body[:middle] + bytes([body[middle] ^ 1]) + body[middle + 1 :]

    donor.relay.on_answer = flip
    return lambda: flipped


@pytest.mark.parametrize("fault", [kill, stall, corrupt])
@pytest.mark.parametrize("spare_steps", [1, 0], ids=["to its equal", "to an older one"])
def test_it_moves_on_from_a_donor_that_fails_midway(start, fault, spare_steps):
    failing, spare, loader = start(relayed=True), start(relayed=True), start()
    trained(failing, 1, LARGE)
    expected = trained(spare, spare_steps, LARGE).get_state()
    has_struck = fault(failing)
    midway(spare.relay, lambda: wait_until(has_struck))

    peers = [failing.relay.address, spare.relay.address]
    ours = loader.service.load_from_peers("part", peers, stall_seconds=3 if fault is stall else 60)

    assert has_struck()
    assert_same_state(ours.get_state(), expected)


def test_damaged_bytes_are_never_taken(start):
    donor, loader = start(relayed=True), start()
    trained(donor, 1, LARGE, metadata=b"m" * 2000).commit(keep=True)
    donor.service.open("part").step({})
    before = trained(loader, 0).get_state()

    for after_bytes in 0, 0.5 * LARGE_BYTES, 1.5 * LARGE_BYTES:  # manifest, commit, present state
        donor.relay.mend()
        corrupt(donor, after_bytes)
        with refused(weighpoint.NotFound, "fails its checksum"):
            loader.service.load_from_peers("part", [donor.relay.address])
        assert_same_state(loader.service.open("part").get_state(), before)
    wait_until(lambda: stored_bytes(loader) < 0.1 * LARGE_BYTES)


def stored_bytes(server):
    with contextlib.suppress(FileNotFoundError):
        return sum(path.stat().st_size for path in server.runner.folder.glob("store/*.sst"))
    return stored_bytes(server)


def test_a_commit_that_is_replaced_while_it_is_sent_still_arrives(start):
    donor, loader = start(relayed=True), start()
    theirs = trained(donor, 1, LARGE)
    theirs.commit(1)
    committed = theirs.get_state()
    theirs.step(noise(1, LARGE))
    present = theirs.get_state()
    midway(donor.relay, lambda: (theirs.step(noise(2, LARGE)), theirs.commit(2)), after_bytes=1e4)

    ours = loader.service.load_from_peers("part", [donor.relay.address])

    assert [each[0] for each in commits(theirs)] == [2]
    assert_same_state(ours.get_state(), present)
    ours.rewind(1)
    assert_same_state(ours.get_state(), committed)
    wait_until(lambda: stored_bytes(donor) < 1.1 * LARGE_BYTES)


def test_a_load_ends_when_its_caller_leaves(start):
    donor, loader = start(relayed=True), start()
    theirs = trained(donor, 1, LARGE)
    theirs.commit()
    theirs.step({})
    has_left = threading.Event()
    midway(donor.relay, lambda: has_left.wait(60), after_bytes=1.2 * LARGE_BYTES)

    with weighpoint.connect(loader.address) as other, ThreadPoolExecutor(1) as thread:
        load = thread.submit(other.load_from_peers, "part", [donor.relay.address], stall_seconds=99)
        wait_until(lambda: stored_bytes(loader) > LARGE_BYTES)
        other.close()
        assert isinstance(load.exception(), weighpoint.Error)

    wait_until(lambda: stored_bytes(loader) < 0.1 * LARGE_BYTES)
    has_left.set()
    assert not loader.service.list()


def test_steps_made_during_a_load_are_not_undone(start):
    donor, loader = start(relayed=True), start()
    trained(donor, 1, LARGE)
    own = trained(loader, 1)
    midway(donor.relay, lambda: own.step(noise(1)))

    with refused(weighpoint.Conflict, "it has stepped to version 2"):
        loader.service.load_from_peers("part", [donor.relay.address])

    assert own.step(noise(2)).version == 3


@pytest.mark.parametrize("exists", [False, True])
def test_a_loader_that_is_killed_midway_has_what_it_had(start, exists):
    donor, loader = start(relayed=True), start()
    theirs = trained(donor, 1, LARGE)
    theirs.commit(keep=True)
    theirs.step({})
    if exists:
        trained(loader, 1, durability="step")

    def contents(service):
        return [(each.version, len(each.commits), each.elements) for each in service.list()]

    before, meanwhile = contents(loader.service), []

    def look_and_kill():
        meanwhile.extend([contents(loader.service), stored_bytes(loader) > LARGE_BYTES])
        loader.kill()

    midway(donor.relay, look_and_kill, after_bytes=1.5 * LARGE_BYTES)
    with (
        weighpoint.connect(loader.address, reconnect=0) as impatient,
        pytest.raises(weighpoint.Unavailable),
    ):
        impatient.load_from_peers("part", [donor.relay.address])
    loader.start()

    assert meanwhile == [before, True]
    assert contents(loader.service) == before
    assert stored_bytes(loader) < 0.1 * LARGE_BYTES
    ours = loader.service.load_from_peers("part", [donor.address])
    assert_same_state(ours.get_state(), theirs.get_state())


def test_a_step_that_follows_a_load_at_once_is_durable(start):
    donor, loader = start(), start()
    theirs = trained(donor, 1, LARGE, durability="step")
    gradient = {"b": np.ones(5, np.float32)}

    with weighpoint.connect(loader.address, reconnect=0) as other, ThreadPoolExecutor(1) as thread:
        thread.submit(other.load_from_peers, "part", [donor.address])
        wait_until(loader.service.list)
        loader.service.open("part").step(gradient)
        loader.kill()
    loader.start()

    theirs.step(gradient)
    assert_same_state(loader.service.open("part").get_state(), theirs.get_state())


def test_a_load_that_the_disk_refuses_changes_nothing(start):
    donor, loader = start(), start()
    theirs = [trained(donor, 1, LARGE, name=name) for name in ("new", "old")]
    before = trained(loader, 1, name="old").get_state()
    resource.prlimit(loader.process.pid, resource.RLIMIT_FSIZE, (1 << 24, resource.RLIM_INFINITY))

    for part in theirs:
        with refused(weighpoint.Exhausted, "cannot write to the store"):
            loader.service.load_from_peers(part.name, [donor.address])

    assert [each.name for each in loader.service.list()] == ["old"]
    assert_same_state(loader.service.open("old").get_state(), before)
    resource.prlimit(loader.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert loader.service.load_from_peers("new", [donor.address]).step({}).version == 2


def test_eight_load_at_once_while_the_donor_steps_in_bounded_memory(start):
    donor = start()
    theirs = trained(donor, 0, LARGE)
    gradient = noise(1, LARGE)
    loaders = [start() for _ in range(8)]
    states = [theirs.get_state()]
    theirs.step(gradient)
    wait_until(lambda: donor.status_bytes("RssAnon") > 2 * LARGE_BYTES)  # ready for a second state
    alone = donor.status_bytes("VmHWM")
    all_have_begun = threading.Event()

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(8) as threads:
        stack.callback(all_have_begun.set)
        loads = []
        for loader in loaders:
            relay = stack.enter_context(Relay(donor.address))
            has_begun = midway(relay, lambda: all_have_begun.wait(60), after_bytes=1e4)
            load = loader.service.load_from_peers
            loads.append(threads.submit(load, "part", [relay.address], stall_seconds=60))
            wait_until(has_begun)
            theirs.step(gradient)
        all_have_begun.set()
        loaded = [each.result() for each in loads]

    # Two versions on offer and a spare, with gRPC's buffers. A version for each would take eight.
    assert donor.status_bytes("VmHWM") - alone < 4 * LARGE_BYTES
    assert [each.version for each in loaded] == [1] + [2] * 7
    twin = trained(donor, 0, LARGE, name="twin")
    for _ in range(2):
        twin.step(gradient)
        states.append(twin.get_state())
    for each in loaded:
        assert_same_state(each.get_state(), states[each.version])
    assert loaders[0].service.load_from_peers("part", [donor.address]).version == 9


def test_serve_loads_what_it_lacks_or_has_older(start, nobody):
    first, second, stopped, loader = (start() for _ in range(4))
    versions = {"new": (None, 1, 2), "old": (1, 3, 2), "same": (2, 2, 1), "ahead": (3, None, 2)}
    parts = {
        name: [
            None if steps is None else trained(server, steps, seed=seed, name=name).get_state()
            for seed, (server, steps) in enumerate(zip((loader, first, second), each, strict=True))
        ]
        for name, each in versions.items()
    }
    stopped.stall()
    peers = [nobody, loader.address, stopped.address, first.address, second.address]
    loader.options = "--peers", ",".join(peers)

    began = time.monotonic()
    loader.restart()

    assert time.monotonic() - began < 30  # the stalled one costs 10 seconds, and only once
    for name, source in {"new": 2, "old": 1, "same": 0, "ahead": 0}.items():
        assert_same_state(loader.service.open(name).get_state(), parts[name][source])
    loader.process.terminate()
    said = loader.runner.finish(loader.process).stderr
    assert said.count("loaded") == 2 and f"{nobody}: it cannot be reached" in said
    assert f"loaded 'new' at version 2 from {second.address}" in said
    wrong = loader.runner.run("serve", "--data", "store", "--peers", f"{nobody},", status=2)
    assert "--peers must be" in wrong.stderr
