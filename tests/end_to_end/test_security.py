"""TLS, tokens and limits, between real processes on loopback."""

import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
import torch
from grpc_health.v1 import health_pb2, health_pb2_grpc

import weighpoint as wp
from tests.end_to_end.conftest import status_bytes
from weighpoint.torch import RemoteModule

TOOLS = Path(os.environ.get("WEIGHPOINT_ENV", Path(__file__).resolve().parents[2] / ".env/c"))
TOKEN = "the-writers-secret"
IDENTITY = ["--tls-cert", "host.pem", "--tls-key", "host.key"]
GUARDED = [*IDENTITY, "--token-file", "token", "--read-token-file", "reader"]
MUTUAL = [*IDENTITY, "--tls-ca", "ca.pem"]
VARIABLES = {
    "WEIGHPOINT_TLS_CERT": "host.pem",
    "WEIGHPOINT_TLS_KEY": "host.key",
    "WEIGHPOINT_TLS_CA": "ca.pem",
    "WEIGHPOINT_TOKEN_FILE": "token",
}
WEIGHTS = {"w": np.arange(1 << 16, dtype=np.float32)}


def tool(name, *words, **options):
    program = shutil.which(name, path=f"{TOOLS / 'bin'}:{os.environ['PATH']}")
    return subprocess.run([program, *words], capture_output=True, text=True, timeout=60, **options)


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    signed = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1"
    expired = f"{signed} -not_before 20200101000000Z -not_after 20200102000000Z"
    for name, more in [("ca", ""), ("other", ""), ("host", signed), ("old", expired)]:
        line = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
        line += f"-subj /CN={name} -keyout {name}.key -out {name}.pem {more}"
        tool("openssl", *line.split(), cwd=folder, check=True)
    for name, text in {"token": f"{TOKEN}\r\n", "reader": "reads\n", "wrong": TOKEN[:-1]}.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture(autouse=True)
def beside_secrets(secrets, weighpoint, monkeypatch):
    shutil.copytree(secrets, weighpoint.folder, dirs_exist_ok=True)
    monkeypatch.chdir(weighpoint.folder)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--listen 0.0.0.0:0 --token-file token", "needs --tls-cert"),
        ("--listen 0.0.0.0:0 --tls-cert host.pem --tls-key host.key", "needs --token-file"),
        ("--tls-cert host.pem --tls-key other.key", "does not match"),
        ("--tls-cert old.pem --tls-key old.key", "it has expired"),
        ("--tls-cert host.pem", "needs its key"),
        ("--tls-cert token --tls-key host.key", "holds no certificate"),
        ("--tls-ca absent", "'absent': No such file"),
        ("--token-file host.key", "one line"),
        ("--read-token-file reader", "everyone else could write"),
    ],
)
def test_wrong_credentials_name_their_cause(weighpoint, line, cause):
    assert cause in weighpoint.run("serve", "--data", "d", *line.split(), status=2).stderr


@pytest.mark.parametrize(
    "line",
    ["--token-file", "--token-file token --read-token-file", "--tls-cert host.pem --tls-key"],
)
def test_a_secret_in_place_of_its_path_is_not_shown(weighpoint, line):
    message = weighpoint.run("serve", "--data", "d", *line.split(), TOKEN, status=2).stderr
    assert "No such file" in message and TOKEN not in message


@pytest.mark.parametrize(
    ("options", "cause"),
    [({}, "needs a CA"), ({"token_file": "token", "insecure": True}, "never sent")],
)
def test_a_client_guards_other_hosts(weighpoint, options, cause):
    port = weighpoint.serve()[1].split(":")[1]
    with pytest.raises(wp.Invalid, match=cause):
        wp.connect(f"0.0.0.0:{port}", **options)


@pytest.mark.parametrize(
    ("words", "options", "cause"),
    [
        (GUARDED, {"tls_ca": "ca.pem"}, "needs a token"),
        (GUARDED, {"tls_ca": "ca.pem", "token_file": "wrong"}, "token is wrong"),
        (GUARDED, {"token_file": "token"}, "it speaks TLS"),
        (GUARDED, {"tls_ca": "other.pem"}, "not trusted"),
        ([*GUARDED, "--listen", "127.0.0.2:0"], {"tls_ca": "ca.pem"}, "another host name"),
        ([], {"tls_ca": "ca.pem"}, "does not speak TLS"),
        (MUTUAL, {"tls_ca": "ca.pem"}, "needs a client certificate"),
        (MUTUAL, {"tls_ca": "ca.pem", "tls_cert": "other.pem", "tls_key": "other.key"}, "accept"),
    ],
)
def test_a_refused_client_learns_why(weighpoint, words, options, cause):
    with pytest.raises(wp.Unauthenticated, match=cause):
        wp.connect(weighpoint.serve(*words)[1], timeout=10, **options)


def read_identity(name):
    return Path(f"{name}.key").read_bytes(), Path(f"{name}.pem").read_bytes()


def test_an_expired_client_is_refused(weighpoint):
    address = weighpoint.serve(*MUTUAL)[1]

    def call_as(name):
        identity = grpc.ssl_channel_credentials(Path("ca.pem").read_bytes(), *read_identity(name))
        with grpc.secure_channel(address, identity) as channel:
            channel.unary_unary("/weighpoint.v1.Parameters/List")(b"", timeout=60)

    call_as("host")
    with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
        call_as("old")


def test_an_expired_server_is_refused():
    server = grpc.server(ThreadPoolExecutor(1))
    identity = grpc.ssl_server_credentials([read_identity("old")])
    port = server.add_secure_port("127.0.0.1:0", identity)
    server.start()
    try:
        with pytest.raises(wp.Unauthenticated, match="expired"):
            wp.connect(f"127.0.0.1:{port}", tls_ca="ca.pem", timeout=10)
    finally:
        server.stop(0)


def test_a_reader_only_reads(weighpoint):
    address = weighpoint.serve(*GUARDED)[1]
    with (
        wp.connect(address, tls_ca="ca.pem", token_file="token") as writer,
        wp.connect(address, tls_ca="ca.pem", token_file="reader") as reader,
    ):
        writer.create("part", WEIGHTS)
        part = reader.open("part")
        for write in [
            lambda: part.pull(stash=True),
            lambda: part.step(WEIGHTS),
            part.commit,
            lambda: reader.create("more", WEIGHTS),
            lambda: reader.delete("part"),
        ]:
            with pytest.raises(wp.PermissionDenied):
                write()
        assert np.array_equal(part.pull()["w"], WEIGHTS["w"])
        assert [each.version for each in reader.list()] == [0]


def test_a_service_that_its_peers_refuse_does_not_start_empty(weighpoint):
    address = weighpoint.serve("--token-file", "token", "--read-token-file", "reader")[1]
    words = ["serve", "--data", "copy", "--listen", "127.0.0.1:0", "--peers", address]
    for more, cause in [([], "needs a token"), (["--token-file", "reader"], "read-only token")]:
        assert cause in weighpoint.run(*words, *more, status=1).stderr


def test_stock_clients(weighpoint):
    address = weighpoint.serve(*GUARDED)[1]
    call = ["-cacert", "ca.pem", address, "weighpoint.v1.Parameters/List"]
    assert tool("grpcurl", "-H", "authorization: Bearer reads", *call).returncode == 0
    assert "needs a token" in tool("grpcurl", *call).stderr
    trust = grpc.ssl_channel_credentials(Path("ca.pem").read_bytes())
    with grpc.secure_channel(address, trust) as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert answer.status == answer.SERVING


@pytest.mark.parametrize("words", [[*MUTUAL, "--token-file", "token"], MUTUAL])
def test_a_job_and_a_peer_under_tls(weighpoint, words):
    server, address = weighpoint.serve(*words)
    job = ["job.yaml", f"services={address}", *words]
    workers = [weighpoint.start("worker", *job, "--rank", rank) for rank in range(2)]
    logs = [weighpoint.finish(worker).stderr for worker in workers]
    more = ["steps=7", "name=run", "out=again"]
    assert "resuming from step 6" in weighpoint.run("train", *job, *more).stderr
    copy = weighpoint.serve(*words, "--peers", address, data="copy")[1]
    assert "stage1" in weighpoint.run("status", copy, *words).stdout
    server.terminate()
    assert TOKEN not in "".join([*logs, weighpoint.finish(server).stderr])


def test_variables_are_defaults_but_not_for_private_services(weighpoint, monkeypatch):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    address = weighpoint.serve()[1]
    with pytest.raises(wp.Unauthenticated):
        wp.connect(address, token_file="")
    for where in [address, "./private"]:
        with wp.connect(where) as service:
            service.create("part", WEIGHTS)
    weighpoint.train()
    weighpoint.run("status", "run")


def field(number, body):
    size, head = len(body), [number << 3 | 2]
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + body


def definition(shape=b"\1", optimizer=b""):
    return field(2, field(1, field(1, b"w") + field(2, shape)) + field(2, optimizer))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: definition(shape=b"\x80\x80\x80\x80\x80\x20"), "memory"),  # 2^40
        (lambda: definition(optimizer=b"[" * 33), "nested 32 deep"),
        (lambda: definition(optimizer=b"[" + b"0," * (1 << 20)), "1048576 values"),
        (lambda: field(2, field(1, b"") * (1 << 23)), "unpacks to more"),
        (lambda: field(15, bytes(129 << 20)), "limit is 134217728"),
    ],
)
def test_requests_past_a_limit_are_refused(weighpoint, make, cause):
    with grpc.insecure_channel(weighpoint.serve()[1]) as channel:
        with pytest.raises(grpc.RpcError, match=cause) as refusal:
            channel.unary_unary("/weighpoint.v1.Parameters/Create")(field(1, b"c") + make())
        assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert channel.unary_unary("/weighpoint.v1.Parameters/List")(b"") == b""


@pytest.mark.parametrize(
    ("method", "request_bytes", "cause"),
    [
        ("Parameters/Release", field(1, b"c") + field(2, b"\1" * 65537), "at most 65536"),
        ("Jobs/Join", field(1, b"j") + b"\x18\x81\x20", "4096"),  # of 4097 ranks
        ("Jobs/Join", field(1, b"j") + b"\x18\1" + field(5, b"n" * 65537), "65536"),
        ("Jobs/Join", field(1, b"j") + b"\x18\x80\x20" + field(5, b"n" * 1025), "1024"),
    ],
    ids=["stashes", "ranks", "a note", "all notes"],
)
def test_calls_past_a_count_are_refused(weighpoint, method, request_bytes, cause):
    address = weighpoint.serve()[1]
    with wp.connect(address) as service, grpc.insecure_channel(address) as channel:
        service.create("c", WEIGHTS)
        with pytest.raises(grpc.RpcError, match=cause):
            channel.unary_unary(f"/weighpoint.v1.{method}")(request_bytes, timeout=60)


def test_a_huge_message_is_cut_off_before_it_has_come(weighpoint):
    server, address = weighpoint.serve("--memory", "1G")
    with grpc.insecure_channel(address) as channel:
        with pytest.raises(grpc.RpcError) as refusal:
            channel.unary_unary("/weighpoint.v1.Parameters/Create")(bytes(1 << 30), timeout=100)
        assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED

        def answers():  # until gRPC has freed that memory, it refuses other calls too
            return channel.unary_unary("/weighpoint.v1.Parameters/List").future(b"").code()

        weighpoint.wait_until(lambda: answers() == grpc.StatusCode.OK)
    assert status_bytes(server.pid, "VmHWM") < 800 << 20


def test_callers_without_credentials_get_few_calls_and_little_time(weighpoint):
    address = weighpoint.serve("--token-file", "token")[1]
    over = threading.Event()

    def silence():
        over.wait()
        yield b""

    with grpc.insecure_channel(address) as channel:
        check = channel.stream_unary("/grpc.health.v1.Health/Check")
        try:
            calls = [check.future(silence(), timeout=100) for _ in range(100)]
            with wp.connect(address, token_file="token") as service:
                assert service.list() == []
            errors = [each.exception() for each in calls]
        finally:
            over.set()
        health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    refused = [each for each in errors if "at most 64 calls" in each.details()]
    assert 0 < len(refused) <= 36
    assert {each.code() for each in errors if each not in refused} == {grpc.StatusCode.CANCELLED}


def test_names_are_no_paths_and_stay_text(weighpoint):
    address = weighpoint.serve()[1]
    with wp.connect(address) as service:
        service.create("../escaped\x1b[2J", WEIGHTS).commit()
    assert not list(weighpoint.folder.rglob("escaped*"))
    assert "../escaped\\x1b[2J" in weighpoint.run("status", address).stdout


@pytest.mark.parametrize("words", [[*GUARDED, "--tls-ca", "ca.pem"], MUTUAL])
def test_a_replica_follows_with_credentials(weighpoint, words):
    address = weighpoint.serve(*words)[1]
    replica = weighpoint.serve(*words, "--follow", address, data="replica")[1]
    stranger = weighpoint.serve("--tls-ca", "ca.pem", "--follow", address, data="stranger")[1]
    files = {"tls_ca": "ca.pem", "tls_cert": "host.pem", "tls_key": "host.key"}
    with (
        wp.connect(address, token_file="token", **files) as leader,
        wp.connect(replica, token_file="token", **files) as copy,
    ):
        leader.create("part", WEIGHTS)
        weighpoint.wait_until(copy.list)
        np.testing.assert_array_equal(copy.open("part").pull()["w"], WEIGHTS["w"])
    weighpoint.wait_until(lambda: "it needs a" in weighpoint.run("status", stranger).stdout)
    assert "0 components" in weighpoint.run("status", stranger).stdout


def test_a_served_module_has_the_same_front_door(weighpoint):
    line = "--tls-cert host.pem --tls-key host.key --token-file token --read-token-file reader"
    server = weighpoint.start(
        "worker", "job.yaml", "--serve", "--listen=127.0.0.1:0", *line.split()
    )
    address = server.stdout.readline().split()[-1]
    with pytest.raises(wp.Unauthenticated, match="the token is wrong"):
        RemoteModule(address, tls_ca="ca.pem", token_file="wrong")
    writer, reader = (
        RemoteModule(address, tls_ca="ca.pem", token_file=name) for name in ("token", "reader")
    )
    tokens = torch.arange(16)[None]
    with pytest.raises(wp.PermissionDenied, match="a Forward that trains"):
        reader(tokens, tokens)
    assert reader.eval()(tokens, tokens) == writer(tokens, tokens)
