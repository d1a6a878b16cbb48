"""A mirror gives a fresh machine whole commits or an error, and nothing takes them away."""

import shutil

import pytest

import weighpoint
from tests.faults.traps import Traps
from tests.services.conftest import Server
from tests.services.parameter.test_replicas import BULK, connect, lose_store, outline, state, status
from tests.services.samples import (
    ADAMW,
    assert_equal,
    assert_same_state,
    noise,
    refused,
    wait_until,
)
from weighpoint import Declared


@pytest.fixture
def bucket(tmp_path):
    return tmp_path / "bucket"


@pytest.fixture
def server(serve, bucket):
    return serve("--mirror", bucket)


def await_mirror(server):
    def is_level(component):
        return not any(commit["uncopied"] for commit in component["commits"])

    wait_until(lambda: all(map(is_level, status(server)["components"])))


def refusal(server, bucket, data="fresh"):
    words = ["serve", "--data", data, "--listen", "127.0.0.1:0", "--mirror", bucket]
    return server.runner.run(*words, status=1).stderr


def content(bucket):
    return {each.name: each.read_bytes() for each in bucket.iterdir()}


def test_a_fresh_store_is_restored_and_goes_on_copying(server, bucket):
    with connect(server) as service:
        service.create("deleted", noise(0))
        part = service.create("../part", noise(0, BULK), ADAMW, durability="commit")
        part.step(noise(1, BULK), declare=[Declared(until_version=9, ahead=2)])
        part.commit(7, metadata=b"seven", keep=True)
        stashed = part.pull(version=1, ahead=2)
        await_mirror(server)
        service.delete("deleted")
        for seed in range(2):
            part.step(noise(seed, BULK))
            expected = part.get_state()
            assert status(server)["components"][0]["copies"][0]["steps_behind"] == 1
            server.process.terminate()
            server.runner.finish(server.process)
            lose_store(server)
            server.start()
            with refused(weighpoint.Conflict, "generation"):
                part.pull()
            part = service.open("../part")
            assert_same_state(part.get_state(), expected)
            await_mirror(server)

        assert list(outline(server)) == ["../part"]
        assert part.rewind(7).commits[0].metadata == b"seven"
        assert_equal(part.pull(version=1, ahead=2), stashed)
        wait_until(lambda: len(list(bucket.iterdir())) == 2)


@pytest.mark.parametrize(("point", "version"), [("mirror.writing", 0), ("mirror.published", 1)])
def test_a_copy_that_is_cut_off_does_not_count(bucket, tmp_path, point, version):
    traps = Traps(tmp_path)
    server = Server(tmp_path, "--mirror", bucket, env=traps.environment)
    try:
        with connect(server) as service:
            part = service.create("part", noise(0), ADAMW, durability="commit")
            states = [part.get_state()]
            await_mirror(server)
            part.step(noise(1))
            states.append(part.get_state())
            traps.set(point)
            server.process.terminate()
            assert server.process.wait(60) < 0
        lose_store(server)
        server.start()
        assert_same_state(state(server), states[version])
    finally:
        server.runner.close()


def test_damage_is_reported_and_a_torn_index_passed_over(server, bucket):
    with connect(server) as service:
        service.create("part", noise(0), ADAMW)
        await_mirror(server)
    server.kill()
    (commit,), (index,) = bucket.glob("commit-*"), bucket.glob("index-*")
    for victim, cause in [(commit, commit.name), (index, "index is damaged")]:
        whole = victim.read_bytes()
        half = len(whole) // 2
        for broken in [
            whole[:-1],
            b"",
            whole[:half] + bytes([whole[half] ^ 1]) + whole[half + 1 :],
        ]:
            victim.write_bytes(broken)
            before = content(bucket)
            assert cause in refusal(server, bucket)
            assert content(bucket) == before
        victim.write_bytes(whole)

    (bucket / f"index-{int(index.name[6:], 16) + 1:016x}").write_bytes(index.read_bytes()[:-3])
    lose_store(server)
    server.start()
    assert_equal(state(server).weights, noise(0))


def test_an_older_store_takes_nothing_away(server, bucket):
    folder = server.runner.folder
    with connect(server) as service:
        part = service.create("part", noise(0), ADAMW)
        server.kill()
        shutil.copytree(folder / "store", folder / "backup")
        server.start()
        part.step(noise(1))
        part.commit()
        await_mirror(server)
    server.kill()
    before = content(bucket)
    assert "has an older or another one" in refusal(server, bucket, data="backup")
    assert content(bucket) == before
    assert "outside the store" in refusal(server, "store/copy", data="store")
    assert not (folder / "store/copy").exists()


def test_a_service_whose_mirror_is_taken_over_says_so(serve, server, bucket):
    with connect(server) as service:
        part = service.create("part", noise(0), ADAMW)
        await_mirror(server)
        await_mirror(serve("--mirror", bucket))
        before = content(bucket)
        part.step(noise(1))
    server.process.terminate()
    said = server.runner.finish(server.process, status=1).stderr
    assert "another service has taken over 'part'" in said
    assert content(bucket) == before


def test_a_url_or_a_store_is_no_mirror(server):
    assert "is a store" in refusal(server, "store", data="swapped")
    assert "is a URL" in refusal(server, "s3://bucket/store")
    assert not any((server.runner.folder / name).exists() for name in ("swapped", "s3:"))


def test_a_folder_that_fails_is_reported_and_tried_again(server, bucket):
    shutil.rmtree(bucket)
    bucket.touch()
    with connect(server) as service:
        service.create("part", noise(0))
    wait_until(lambda: "not a folder" in server.runner.run("status", server.address).stdout)
    bucket.unlink()
    await_mirror(server)
    lose_store(server)
    server.start()
    assert_equal(state(server).weights, noise(0))
