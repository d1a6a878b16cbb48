"""A store and a mirror of format 1, which every later version must open, and their description.

format_1.tar.xz is what make() wrote. It is never made again: a new format gets a file of its own.
"""

import ctypes
import pickle
import struct
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

import weighpoint as wp
from tests.end_to_end.conftest import ROOT, Weighpoint
from tests.end_to_end.test_security import TOOLS

ARCHIVE = Path(__file__).with_name("format_1.tar.xz")
LARGE = (np.arange(300_000) % 8).astype(np.float32)
SMALL = {"w": np.float32([[8, 16], [24, 32]]), "b": np.float32([4])}
ADAM = {"type": "adam", "lr": 0.5, "betas": [0.5, 0.75], "eps": 0}


def every(value):
    return {name: np.full_like(values, value) for name, values in SMALL.items()}


def make(runner):
    """Each of Adam's steps here takes 0.5 from every weight."""
    process, address = runner.serve("--mirror", "mirror")
    with wp.connect(address) as service:
        large = service.create("large", {"w": LARGE}, ADAM, durability="commit")
        large.commit(3, metadata=b"three", keep=True)
        large.step({"w": np.ones_like(LARGE)})
        large.rewind(3)

        logged = service.create("logged", SMALL, ADAM, metadata=b"defined")
        logged.step(every(2), declare=[wp.Declared(until_version=9, dtype="fp16")])
        logged.commit(7, metadata=b"seven", keep=True)
        logged.step(every(2))
        logged.step(every(np.inf))
        (runner.folder / "stash").write_text(str(logged.pull(stash=True).stash))
        logged.push(every(1))
    runner.wait_until(
        lambda: '"uncopied": true' not in runner.run("status", address, "--json").stdout
    )
    process.kill()
    process.wait()


@pytest.fixture(params=["archived", "new"])
def runner(request, tmp_path):
    running = Weighpoint(tmp_path)
    if request.param == "new":
        make(running)
    else:
        with tarfile.open(ARCHIVE) as archive:
            archive.extractall(tmp_path, filter="data")
    yield running
    running.close()


def assert_moved(weights, distance):
    for name, values in SMALL.items():
        np.testing.assert_allclose(weights[name], values - distance, rtol=1e-6)


def assert_commits(service):
    large = service.open("large").get_state()
    np.testing.assert_array_equal(large.weights["w"], LARGE)
    assert (large.version, large.moments["w"]["exp_avg"].any()) == (0, False)
    logged = service.open("logged")
    description = logged.rewind(7)
    assert (description.settings.metadata, description.commits[0].metadata) == (
        b"defined",
        b"seven",
    )
    state = logged.get_state()
    assert_moved(state.weights, 0.5)
    assert_moved(logged.pull(version=1, dtype="fp16"), 0.5)
    assert (state.moments["b"]["exp_avg"], state.moments["b"]["exp_avg_sq"]) == (1, 1)


def test_the_store_opens(runner):
    with wp.connect(runner.serve()[1]) as service:
        logged = service.open("logged")
        state = logged.get_state()
        assert (state.version, state.skipped_steps, state.counters["w"].steps) == (3, 1, 2)
        assert_moved(state.weights, 1)
        assert_moved(logged.pull(from_stash=int((runner.folder / "stash").read_text())), 1)
        service.open("logged", contributor=1).step(every(1))
        assert_moved(logged.pull(), 1.5)
        assert_commits(service)


def test_the_mirror_restores(runner):
    with wp.connect(runner.serve("--mirror", "mirror", data="fresh")[1]) as service:
        assert_commits(service)


# The rest reads the store as docs/storage.md tells, with none of the project's code.


def xxh3(data, seed=0):
    function = ctypes.CDLL(TOOLS / "lib/libxxhash.so").XXH3_64bits_withSeed
    function.restype = ctypes.c_uint64
    return function(data, ctypes.c_size_t(len(data)), ctypes.c_uint64(seed))


def words(data):
    return struct.unpack(f"<{len(data) // 8}Q", data)


def read_families(folder):
    line = [sys.executable, ARCHIVE.with_name("families.py"), TOOLS / "lib/librocksdb.so", folder]
    families = pickle.loads(subprocess.run(line, capture_output=True, check=True).stdout)
    for family in families:
        for key, value in family.items():
            assert words(value[-8:]) == (xxh3(value[:-8], xxh3(key)),)
            family[key] = value[:-8]
    return families


def read_records(folder):
    """Each record's parts, by id."""
    default, bulk = read_families(folder)
    records = {}
    for key in [key for key in default if key[:1] == b"r"]:
        flags, count, *sizes = words(default.pop(key))
        parts = records[int.from_bytes(key[1:])] = []
        for part, size in enumerate(sizes):
            chunks = range(0 if size >> 63 else -(-size // (128 << 10)))
            keys = [b"c" + key[1:] + struct.pack(">II", part, chunk) for chunk in chunks]
            content = b"".join(map((bulk if flags & 2 else default).pop, keys))
            parts.append(bytes(size - (1 << 63)) if size >> 63 else content)
        assert [len(part) for part in parts] == [size % (1 << 63) for size in sizes[:count]]
    writes, highest, digest = words(default.pop(b"h"))
    assert digest == sum(xxh3(struct.pack("<Q", each)) for each in records) % (1 << 64)
    assert highest >= max(records) and not default and not bulk
    check = xxh3(struct.pack("<Q", writes))
    assert (
        folder / "WEIGHPOINT"
    ).read_text() == f"weighpoint store 1\n{writes:016x} {check:016x}\n"
    return records


@pytest.fixture(scope="module")
def record_type(tmp_path_factory):
    path = tmp_path_factory.mktemp("descriptors") / "set"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports", f"-o{path}"]
    subprocess.run([*protoc, "proto/record.proto"], cwd=ROOT, check=True)
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("weighpoint.v1.Record"))


def test_the_page_is_enough_to_read_the_store(runner, record_type):
    found = {}
    for manifest, *arrays in read_records(runner.folder / "store").values():
        record = record_type.FromString(manifest)
        found.setdefault((record.component, record.WhichOneof("kind")), []).append(arrays)

    ((weights, moments, counters, stash),) = found["logged", "commit"]
    moved = [7.5, 15.5, 23.5, 31.5, 3.5]
    np.testing.assert_allclose(np.frombuffer(weights, "<f4"), moved)
    assert np.frombuffer(stash, "<f2").tolist() == moved
    assert np.frombuffer(moments, "<f4").tolist() == [1] * 10
    assert list(struct.iter_unpack("<QQdddd", counters)) == 2 * [(1, 1, 0.5, 0.5, 0, 0)]
    assert found["logged", "step"][-2] == [struct.pack("<5f", *[2] * 5), b""]
    assert found["logged", "push"] == [[struct.pack("<5f", *[1] * 5)]]
    assert found["large", "commit"][0][:2] == [LARGE.tobytes(), bytes(2 * LARGE.nbytes)]
    assert {("large", "head"), ("logged", "stash"), ("", "epoch")} < found.keys()


def test_the_page_names_every_kind_of_record(record_type):
    page = (ROOT / "docs/storage.md").read_text()
    for kind in record_type.DESCRIPTOR.oneofs_by_name["kind"].fields:
        assert f"| `{kind.name}` |" in page
