"""Large tensors, many tensors, and the service's memory."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import weighpoint
from tests.services.samples import ADAMW, SGD, assert_equal, wait_until


def available_bytes():
    return 1024 * int(re.search(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[1])


def test_a_tensor_over_4_gib_goes_there_and_back(server):
    size = (1 << 30) + 12_345
    if available_bytes() < 15e9 or shutil.disk_usage(server.runner.folder).free < 10e9:
        pytest.skip("it needs 15 GB of free memory and 10 GB of disk")
    places = np.append(np.arange(0, size, 99_991), size - 1)
    marks = np.arange(1, len(places) + 1, dtype=np.float32)

    def check(view):
        assert np.array_equal(view["w"][places], marks)
        assert np.count_nonzero(view["w"].view(np.int32)) == len(marks)

    try:
        with weighpoint.connect(server.address, shared_memory=False) as service:
            sent = np.zeros(size, np.float32)
            sent[places] = marks
            part = service.create("part", {"w": sent}, client_steps=True, durability="commit")
            del sent
            check(part.pull())
        with weighpoint.connect(server.address) as service:
            check(service.open("part").pull())
    finally:
        server.kill()
        shutil.rmtree(server.runner.folder)


def test_many_tensors_and_empty_ones(service):
    weights = {f"t{i}": np.full((i % 3, i % 7), i, np.float32) for i in range(10_000)}
    part = service.create("part", weights, SGD)
    odd = dict(list(weights.items())[:0:-2])
    expected = {name: each * (name not in odd) for name, each in weights.items()}
    assert_equal(part.step(odd, pull=True).weights, expected)
    assert_equal(part.pull(names=["t0", "t3"]), {"t0": weights["t0"], "t3": weights["t3"]})


def tensor_bytes(server):
    """Only tensors ask for huge pages. What gRPC leaves in malloc's heaps varies with the load."""
    found = re.findall(r"\nSize:\s*(\d+).*?VmFlags:([^\n]*)", server.read("smaps"), re.DOTALL)
    return 1024 * sum(int(size) for size, flags in found if " hg" in flags and " sh" not in flags)


def test_memory_is_the_state_and_what_is_in_use(server, service, shared_memory):
    """An fp32 copy too many would exceed the allowance. Shared memory is the client's."""
    size = 80_000_000
    gradient = {"w": np.ones(size, np.float32)}
    part = service.create("part", gradient, ADAMW, durability="commit", manual_commits=True)
    for _ in range(3):
        view = part.pull(ahead=1, stash=True, dtype="bf16")
        part.step(gradient, stash=view.stash, pull=True)
    # A second state's memory is soon ready for a commit.
    bytes_per_parameter = 12 + 12 + 2 + (0 if shared_memory else 4)
    wait_until(lambda: server.status_bytes("RssAnon") > 24 * size)
    assert tensor_bytes(server) < (bytes_per_parameter + 3) * size
    service.delete("part")
