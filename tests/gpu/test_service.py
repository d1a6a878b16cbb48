"""`serve --device cuda` against the service on the processor, which is held against PyTorch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import weighpoint as client
from tests.end_to_end.ranks import outcome
from tests.services.parameter.test_memory import FROZEN, assert_same_training, connect, train
from tests.services.samples import (
    ADAMW,
    assert_equal,
    assert_same_state,
    noise,
    refused,
    wait_until,
)

CUDA = ("--device", "cuda")
SHAPES = {"b": (7,), "w": (40, 301), "none": (0,), "small": (30, 50), "v": (9, 1013)}
MATRICES = {"w": (24, 67), "small": (30, 50), "v": (41, 16)}
MUON = {"type": "muon", "lr": 0.02}


def trained(server, optimizer, shapes, **options):
    with connect(server) as service:
        part = service.create("part", noise(0, shapes), optimizer, clip_norm=1, **options)
        result = train(part, shapes)
        service.delete("part")
        return result


@pytest.mark.parametrize("limit", [(), ("--memory", "1K")], ids=["in RAM", "in the store"])
def test_elementwise_optimizers_give_the_processors_bits(gpu, serve, common_server, limit):
    server = serve(*CUDA, *limit)
    for optimizer, gap_aware in [
        ({"type": "adamw", **FROZEN}, True),
        ({"type": "nadam"}, False),
        ({"type": "adafactor"}, False),  # which stays on the processor
    ]:
        options = {"gap_aware": gap_aware, "durability": "commit"}
        runs = (trained(each, optimizer, SHAPES, **options) for each in (server, common_server))
        assert_same_training(*runs)


def test_muon_is_pytorchs_and_no_bit_depends_on_where_its_state_lies(gpu, serve):
    limits = [(), ("--device-memory", "0"), ("--device-memory", "0", "--memory", "1K")]
    servers = [serve(*CUDA, *limit) for limit in limits]
    resident, *streamed = (trained(each, MUON, MATRICES) for each in servers)
    for each in streamed:
        assert_same_training(each, resident)

    start = noise(0, MATRICES)
    expected = {name: torch.tensor(each) for name, each in start.items()}
    optimizer = torch.optim.Muon(expected.values(), lr=MUON["lr"])
    with connect(servers[0]) as service:
        part = service.create("part", start, MUON)
        for seed in 1, 2, 3:
            part.step(noise(seed, MATRICES))
            for name, each in noise(seed, MATRICES).items():
                expected[name].grad = torch.tensor(each)
            optimizer.step()
        for name, actual in part.pull().items():
            error = np.linalg.norm(actual - expected[name].numpy())
            assert error < 0.03 * np.linalg.norm(actual - start[name]), name


def test_state_on_the_gpu_is_committed_replayed_and_copied(gpu, serve, common_server):
    shapes = {**SHAPES, "w": (40, 7001)}  # its moments are more than one piece
    server = serve(*CUDA)
    with connect(server) as service, connect(common_server) as plain, connect(serve()) as loader:
        parts = [each.create("durable", noise(0, shapes), ADAMW) for each in (service, plain)]
        part, reference = parts

        def step(gradient):
            assert len({each.step(gradient).skipped for each in parts}) == 1

        step(noise(1, shapes))
        part.commit(tag=1, keep=True)
        committed = reference.get_state()
        step({"b": np.full(7, np.inf, np.float32)})
        step(noise(2, shapes))
        server.crash()
        step(noise(3, shapes))
        last = reference.get_state()
        assert_same_state(part.get_state(), last)
        assert_equal(part.pull(), last.weights)
        assert_same_state(loader.load_from_peers("durable", [server.address]).get_state(), last)
        with connect(serve("--follow", server.address, *CUDA)) as replica:
            wait_until(lambda: [each.version for each in replica.list()] == [last.version])
            assert_same_state(replica.open("durable").get_state(), last)
        server.options = ()
        server.restart()
        assert_same_state(part.get_state(), last)
        part.rewind(1)
        assert_same_state(part.get_state(), committed)
        plain.delete("durable")


def test_a_job_has_its_own_service_use_the_gpu(gpu, weighpoint):
    result = weighpoint.train("service_device=cuda", "commit_every=2", "gap_every=1")
    assert "steps run on" in result.stderr
    weighpoint.train("out=plain")
    assert outcome(weighpoint) == outcome(weighpoint, "plain")


def bytes_copied(emulation):
    traces = emulation.take_traces(keep_files=True)
    return sum(size for trace in traces for name, size in trace if name.endswith("_copy"))


def test_state_that_fits_stays_on_the_gpu_and_the_rest_on_the_host(emulation, serve):
    weights = noise(0, {"w": (60_000,)})
    with connect(serve(*CUDA, "--device-memory", "1M")) as service:
        first, second = (service.create(name, weights, ADAMW, durability="commit") for name in "ab")
        for part in first, second:
            part.step(weights)

        def traffic(part):
            before = bytes_copied(emulation)
            part.step(weights, pull=client.Pull(dtype="bf16"))
            return (bytes_copied(emulation) - before) / 60_000

        assert 6 <= traffic(first) < 6.1  # the gradient in, and the weights out
        assert traffic(second) == 0
        assert_same_state(second.get_state(), first.get_state())
        service.delete("a")
        wait_until(lambda: traffic(second) > 0)
        assert 6 <= traffic(second) < 6.1


def test_a_failing_gpu_loses_no_acknowledged_step(emulation, serve, common_server, tmp_path):
    sign = tmp_path / "broken"
    emulation.set(broken=sign)
    server = serve(*CUDA)
    with client.connect(server.address, timeout=60) as service, connect(common_server) as plain:
        part, reference = (each.create("failing", noise(0), ADAMW) for each in (service, plain))
        for seed in 1, 2:
            part.step(noise(seed))
        sign.touch()
        with ThreadPoolExecutor() as background:
            interrupted = background.submit(part.step, noise(3))
            assert "the service ends" in server.runner.finish(server.process, status=1).stderr
            server.options = ()
            server.start()
            assert interrupted.result().version == 3
        for seed in 1, 2, 3:
            reference.step(noise(seed))
        assert_same_state(part.get_state(), reference.get_state())
        plain.delete("failing")


def test_a_matrix_too_large_for_the_gpu_is_refused_and_changes_nothing(emulation, serve):
    emulation.set(memory_mib=40)
    server = serve(*CUDA)
    weights = noise(0, {"w": (700, 1000)})
    with connect(server) as service:
        part = service.create("part", weights, MUON)
        with refused(client.Error, "a lower --device-memory"):
            part.step(weights)
        server.crash()
        assert service.describe("part").version == 0
        assert_equal(part.pull(), weights)
        assert service.create("light", weights, ADAMW).step(weights).version == 1


@pytest.mark.parametrize(
    ("variable", "value", "advice"),
    [
        ("WEIGHPOINT_EMULATOR_DRIVER", "0", "no NVIDIA driver was found"),
        ("WEIGHPOINT_EMULATOR_MEMORY_MIB", "8", "no memory left for the service"),
        ("WEIGHPOINT_CUDA_LIBRARIES", "missing", "set WEIGHPOINT_CUDA_LIBRARIES"),
    ],
    ids=["driver", "memory", "library"],
)
def test_what_is_missing_is_named(emulation, weighpoint, variable, value, advice):
    words = ["serve", "--data", "store", "--listen", "127.0.0.1:0", *CUDA]
    assert advice in weighpoint.run(*words, env={variable: value}, status=1).stderr
    assert not (weighpoint.folder / "store").exists()


def test_options_that_would_do_nothing_are_refused(weighpoint):
    words = ["serve", "--data", "store", "--listen", "127.0.0.1:0", "--device-memory"]
    assert "needs --device cuda" in weighpoint.run(*words, "1G", status=2).stderr
    assert "needs a unit" in weighpoint.run(*words, "8", *CUDA, status=2).stderr
    result = weighpoint.train("service_device=cuda", "services=[127.0.0.1:1]", status=2)
    assert "--device cuda" in result.stderr
