"""Components that exceed --memory, against the same ones in a service that has room."""

import contextlib
import resource
import threading
from pathlib import Path

import numpy as np
import pytest

import weighpoint
from tests.services.samples import (
    ADAMW,
    assert_equal,
    assert_same_state,
    noise,
    refused,
    wait_until,
)

# Pieces of 2 MiB end within tensors, and those of moments within other tensors than the weights'.
SHAPES = {"b": (7,), "w": (40, 20_011), "none": (0,), "small": (30, 50), "v": (9, 60_013)}
MATRICES = {"w": (8, 70_001), "small": (30, 50), "v": (4, 150_001)}
FROZEN = {"groups": [{"tensors": ["small"], "frozen": True}]}
NO_ROOM = ("--memory", "1K")


def connect(server, **options):
    return weighpoint.connect(server.address, timeout=120, **options)


def train(part, shapes):
    """Every kind of pass, and all that they give."""
    ahead = weighpoint.Declared(until_version=9, ahead=2, dtype="bf16")
    first = part.pull(stash=True, ahead=1)
    results = [part.step(noise(1, shapes), declare=[ahead], pull=True)]
    part.push(noise(2, shapes), wire="bf16")
    part.push(dict(reversed(noise(3, shapes).items())))
    views = [first, part.pull(ahead=2), part.pull(ahead=1, predict="linear", dtype="fp16")]
    norm = part.measure()
    results.append(part.step({"v": noise(4, shapes)["v"]}, stash=first.stash, divisor=3, pull=True))
    wanted = weighpoint.Pull(ahead=3, names=["v", "w"])
    results.append(part.step({"w": noise(5, shapes)["w"]}, stash=(1, ahead), pull=wanted))
    views += [part.pull(version=1, ahead=2, dtype="bf16"), *(each.weights for each in results)]
    return [norm, *((each.grad_norm, each.gap) for each in results)], views, part.get_state()


def assert_same_training(actual, expected):
    assert actual[0] == expected[0]
    for view, wanted in zip(actual[1], expected[1], strict=True):
        assert_equal(view, wanted)
    assert_same_state(actual[2], expected[2])


@pytest.mark.parametrize(
    ("optimizer", "memory"),
    [
        ({"type": "adamw", **FROZEN}, "1K"),
        ({"type": "adam", "amsgrad": True}, "14M"),
        ({"type": "sgd", "lr": 0.1, "momentum": 0.9}, "24M"),
        ({"type": "sutskever", "lr": 0.1, "momentum": 0.9}, "1K"),
        ({"type": "nadam"}, "8M"),
        ({"type": "adafactor", **FROZEN}, "1K"),
        ({"type": "muon"}, "1K"),
    ],
    ids=lambda each: each if isinstance(each, str) else each["type"],
)
def test_no_bit_depends_on_the_memory(serve, common_server, optimizer, memory):
    kind = optimizer["type"]
    shapes = MATRICES if kind == "muon" else SHAPES
    options = {"clip_norm": 1, "gap_aware": kind in ("adamw", "sgd"), "durability": "commit"}

    def run(server):
        with connect(server, shared_memory=kind in ("adam", "adafactor")) as service:
            return train(service.create(kind, noise(0, shapes), optimizer, **options), shapes)

    assert_same_training(run(serve("--memory", memory)), run(common_server))


def test_replay_rewinding_and_copies_give_the_same_state(serve, common_server):
    server = serve(*NO_ROOM)
    with (
        connect(server, shared_memory=False) as service,
        connect(common_server) as roomy,
        connect(serve(*NO_ROOM)) as loader,
    ):
        first = [weighpoint.Declared(until_version=9, ahead=1)]
        narrow = {name: each.astype(np.float16) for name, each in noise(0, SHAPES).items()}
        parts = [each.create("durable", narrow, ADAMW, declare=first) for each in (service, roomy)]
        part, reference = parts

        def step(seed):
            for each in parts:
                each.step(dict(reversed(noise(seed, SHAPES).items())))

        step(1)
        part.commit(tag=1, keep=True)
        committed = reference.get_state()
        step(2)
        stash = part.pull(stash=True, ahead=2)
        for each in parts:
            each.push(noise(3, SHAPES))
        server.crash()
        step(4)
        last = reference.get_state()
        loaded = loader.load_from_peers("durable", [server.address])
        with connect(serve("--follow", server.address, *NO_ROOM)) as replica:
            wait_until(lambda: [each.version for each in replica.list()] == [last.version])
            assert_same_state(replica.open("durable").get_state(), last)
        for each in part, loaded:
            assert_same_state(each.get_state(), last)
            assert_equal(each.pull(from_stash=stash.stash), stash)
            assert_equal(each.pull(version=0, ahead=1), reference.pull(version=0, ahead=1))
            each.rewind(1)
            assert_same_state(each.get_state(), committed)
            each.set_state(last)
            assert_same_state(each.get_state(), last)


@contextlib.contextmanager
def files_limited(server, size):
    before = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, before[1]))
    yield
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, before)


def test_a_disk_that_fills_during_a_step_changes_nothing(serve, common_server):
    server = serve(*NO_ROOM)
    with connect(server) as service, connect(common_server) as roomy:
        part, reference = (
            each.create("full", noise(0, SHAPES), ADAMW) for each in (service, roomy)
        )
        for each in part, reference:
            each.step(noise(1, SHAPES))
        part.commit()
        server.crash()
        part.commit()  # in place of the one in which the state now lies
        # A gradient's log entry fits, but not the new moments.
        with files_limited(server, 6 << 20), refused(weighpoint.Exhausted, "File too large"):
            part.step(noise(2, SHAPES))
        # The store is opened anew after this.
        with files_limited(server, 1), refused(weighpoint.Exhausted, "File too large"):
            part.step({"b": np.ones(7)})
        service.create("other", {"w": np.ones(1)})
        assert_same_state(part.get_state(), reference.get_state())
        server.crash()
        for each in part, reference:
            each.step(noise(3, SHAPES))
        assert_same_state(part.get_state(), reference.get_state())


def table_bytes(server):
    total = 0
    for path in Path(server.runner.folder).rglob("*.sst"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def test_a_component_many_times_the_memory(serve):
    """Its state is 480 MB, and a step has 960 MB of arrays beside that."""
    size = 40_000_000
    server, other = (serve("--memory", "16M") for _ in range(2))
    ones = {"w": np.ones(size, np.float32)}
    peaks = []

    def check(part, steps):
        assert part.version == steps
        np.testing.assert_allclose(part.pull()["w"][::1009], 1 - 0.01 * steps, rtol=1e-5)

    with connect(server, shared_memory=False) as service:
        part = service.create("part", ones, {**ADAMW, "weight_decay": 0})
        part.step(ones, pull=weighpoint.Pull(ahead=2))
        before = table_bytes(server)
        cut_off = threading.Thread(target=part.step, args=[ones])
        cut_off.start()
        wait_until(lambda: table_bytes(server) > before + 6 * size or not cut_off.is_alive())
        peaks.append(server.status_bytes("VmHWM"))
        server.crash()
        cut_off.join()
        check(part, 2)
        part.commit()
        with connect(other, shared_memory=False) as loader:
            check(loader.load_from_peers("part", [server.address]), 2)
        peaks += [each.status_bytes("VmHWM") for each in (server, other)]
        # About 200 MB, and on a busy machine gRPC may read a whole gradient ahead.
        assert max(peaks) < 400e6
        service.delete("part")
        wait_until(lambda: table_bytes(server) < size)


def test_small_components_are_bounded_too(serve):
    server = serve(*NO_ROOM)
    weights = noise(0, {"w": (250_000,)})
    with connect(server, shared_memory=False) as service:
        parts = [service.create(f"part{i}", weights, ADAMW) for i in range(100)]
        server.restart()
        assert server.status_bytes("RssAnon") < 80e6
        assert_equal(parts[7].pull(), weights)


def test_a_state_comes_back_into_memory_when_there_is_room(serve):
    server = serve("--memory", "100M")
    ones = {"w": np.ones(5_000_000, np.float32)}
    with connect(server) as service:
        service.create("first", ones, ADAMW, durability="commit")
        part = service.create("second", ones, ADAMW, durability="commit")
        part.step(ones)
        service.delete("first")
        assert table_bytes(server) > 50e6
        part.step(ones)
        wait_until(lambda: table_bytes(server) < 30e6)  # only the first commit's weights


def test_damage_to_a_stored_piece_is_reported(serve):
    server = serve(*NO_ROOM)
    with connect(server) as service:
        part = service.create("part", noise(0, SHAPES), ADAMW, durability="commit")
        part.step(noise(1, SHAPES))
        for path in Path(server.runner.folder).rglob("*.sst"):
            with path.open("r+b") as file:
                file.seek(path.stat().st_size // 2)
                file.write(b"damage")
        for call in part.pull, lambda: part.step(noise(2, SHAPES)):
            with refused(weighpoint.Damaged, "is damaged"):
                call()
        assert part.describe().version == 1


def test_a_small_number_without_a_unit_is_refused(server):
    words = ["serve", "--data", "other", "--listen", "127.0.0.1:0", "--memory", "8"]
    assert "as in 8G" in server.runner.run(*words, status=2).stderr
