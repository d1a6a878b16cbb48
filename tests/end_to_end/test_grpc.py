"""The service as stock gRPC clients meet it: grpcurl, and stubs that grpcio-tools generates."""

import base64
import importlib
import itertools
import json
import os
import queue
import re
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest
import torch
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".env/c/bin"
PAGE = (ROOT / "docs/grpc.md").read_text()
SERVICES = [
    "grpc.health.v1.Health",
    "grpc.reflection.v1.ServerReflection",
    "grpc.reflection.v1alpha.ServerReflection",
    "weighpoint.v1.Jobs",
    "weighpoint.v1.Parameters",
]
SERVING = health_pb2.HealthCheckResponse.SERVING


def page_block(language):
    (block,) = re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)
    return block


def shell(line, **options):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}:{TOOLS}"
    done = subprocess.run(
        line,
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
        timeout=60,
        **options,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def stubs(tmp_path_factory):
    """A folder with what the page's command generates, for both of the API's files."""
    folder = tmp_path_factory.mktemp("stubs")
    (folder / "proto").symlink_to(ROOT / "proto")
    shell(page_block("sh").strip() + " jobs.proto", shell=True, cwd=folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder


@pytest.fixture
def pb(stubs):
    return importlib.import_module("parameters_pb2")


@pytest.fixture
def server(weighpoint):
    return weighpoint.serve()


@pytest.fixture
def address(server):
    return server[1]


@pytest.fixture
def channel(address):
    with grpc.insecure_channel(address) as opened:
        yield opened


def stream(first, array=(), sizes=(1 << 20,)):
    """The first message with no data, then the array's bytes in pieces of these sizes in turn."""
    yield first
    data = np.asarray(array, "<f4").tobytes()
    start = 0
    for size in itertools.cycle(sizes):
        if start >= len(data):
            return
        yield type(first)(data=data[start : start + size])
        start += size


def floats(answers):
    return np.frombuffer(b"".join(answer.data for answer in answers), "<f4")


class Part:
    """A component "part" with w = [1, 2] and b = [3], under SGD at rate 1."""

    def __init__(self, pb, channel):
        self.pb = pb
        self.stub = importlib.import_module("parameters_pb2_grpc").ParametersStub(channel)
        self.generation = self.create("part").generation

    def create(self, name, values=(1, 2, 3), optimizer='{"type": "sgd", "lr": 1}', shape=(2,)):
        tensors = [{"name": "w", "shape": shape}, {"name": "b", "shape": [1]}]
        definition = {"tensors": tensors, "optimizer": optimizer}
        request = self.pb.CreateRequest(component=name, definition=definition)
        return self.stub.Create(stream(request, values))

    def push(self, values=(1, 1, 1), **fields):
        return self.stub.Push(stream(self.pb.PushRequest(component="part", **fields), values))

    def start_step(self, values=(1, 1, 1), timeout=30, **fields):
        request = self.pb.StepRequest(component="part", **{"gradient": {}, "weights": {}, **fields})
        return self.stub.Step(stream(request, values), timeout=timeout)

    def step(self, values=(1, 1, 1), **fields):
        return list(self.start_step(values, **fields))

    def start_pull(self, timeout=30, component="part", **fields):
        return self.stub.Pull(self.pb.PullRequest(component=component, **fields), timeout=timeout)

    def pull(self, **fields):
        return floats(self.start_pull(**fields)).tolist()

    def names(self):
        return [each.name for each in self.stub.List(self.pb.ListRequest()).components]

    def assert_untouched(self):
        assert self.names() == ["part"]
        answers = self.step(writer={"step": 1, "sequence": 1}, expected_pushes=1)
        assert (answers[0].version, floats(answers).tolist()) == (1, [0, 1, 2])


@pytest.fixture
def part(pb, channel):
    return Part(pb, channel)


def assert_fails(code, cause, call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    assert caught.value.code() == code, caught.value.details()
    assert cause in caught.value.details()


def test_the_pages_grpcurl_session(address):
    session = page_block("console").replace("127.0.0.1:7070", address)
    commands = re.findall(r"^\$ (.*\n(?:  .*\n)*)((?:[^$].*\n)*)", session, re.MULTILINE)
    assert len(commands) == 3
    for command, expected in commands:
        assert shell(command, shell=True) == expected
    answer = json.loads(expected)
    assert np.frombuffer(base64.b64decode(answer["data"]), "<f4").tolist() == [0.5, 1.5]


def test_the_pages_python_program(stubs, address):
    program = page_block("python").replace("127.0.0.1:7070", address)
    assert shell([sys.executable, "-c", program], cwd=stubs) == program.split("# ")[-1]


def test_grpcurl_lists_the_services_and_shows_the_manual(address):
    def grpcurl(*words):
        return shell(["grpcurl", "-plaintext", address, *words])

    assert grpcurl("list").split() == SERVICES
    assert "rpc Join" in grpcurl("describe")
    assert "ALREADY_EXISTS if the name" in grpcurl("describe", "weighpoint.v1.Parameters.Create")
    assert "A form of one version's weights" in grpcurl("describe", "weighpoint.v1.View")


@pytest.fixture(scope="module")
def reflection(tmp_path_factory):
    """The request's and the response's classes. grpcurl vouches for their field numbers."""
    path = tmp_path_factory.mktemp("reflection") / "descriptors"
    source = "proto/grpc/reflection/v1/reflection.proto"
    shell([sys.executable, "-m", "grpc_tools.protoc", "-I.", f"-o{path}", source], cwd=ROOT)
    files = descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file
    classes = message_factory.GetMessages(files, descriptor_pool.DescriptorPool())
    return [classes[f"grpc.reflection.v1.ServerReflection{end}"] for end in ("Request", "Response")]


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_answers_each_kind_of_question(channel, reflection, version):
    request, response = reflection
    call = channel.stream_stream(
        f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
        request.SerializeToString,
        response.FromString,
    )

    def summary(answer):
        kind = answer.WhichOneof("message_response")
        if kind == "file_descriptor_response":
            files = answer.file_descriptor_response.file_descriptor_proto
            return [descriptor_pb2.FileDescriptorProto.FromString(file).name for file in files]
        if kind == "list_services_response":
            return sorted(each.name for each in answer.list_services_response.service)
        if kind == "error_response":
            return answer.error_response.error_code
        return answer.all_extension_numbers_response.base_type_name

    missing = StatusCode.NOT_FOUND.value[0]
    reflections = [f"proto/grpc/reflection/{each}/reflection.proto" for each in ("v1alpha", "v1")]
    cases = [
        ("list_services", "", SERVICES),
        ("file_by_filename", "proto/record.proto", missing),
        ("file_by_filename", "proto/jobs.proto", ["proto/jobs.proto"]),
        ("file_containing_symbol", "weighpoint.v1.Record", missing),
        ("file_containing_symbol", "weighpoint.v1.Jobs.Leave", missing),
        ("file_containing_symbol", "weighpoint.v1.Jobs.Join", ["proto/jobs.proto"]),
        (
            "file_containing_symbol",
            "weighpoint.v1.ExchangeRequest.Part.value",
            ["proto/jobs.proto"],
        ),
        ("file_containing_symbol", "weighpoint.v1.BF16", ["proto/parameters.proto"]),
        ("file_containing_symbol", SERVICES[2], reflections),
        ("file_containing_extension", {"containing_type": "weighpoint.v1.View"}, missing),
        ("all_extension_numbers_of_type", "weighpoint.v1.View", "weighpoint.v1.View"),
        ("all_extension_numbers_of_type", "weighpoint.v1.Nothing", missing),
    ]
    questions = [request(**{field: value}) for field, value, _ in cases]
    answers = list(call(iter(questions), timeout=30))
    assert [answer.original_request for answer in answers] == questions
    assert [summary(answer) for answer in answers] == [expected for _, _, expected in cases]


def test_health(channel):
    health = health_pb2_grpc.HealthStub(channel)
    for name in ["", *SERVICES]:
        assert health.Check(health_pb2.HealthCheckRequest(service=name)).status == SERVING
    unknown = health_pb2.HealthCheckRequest(service="weighpoint.v1.Link")
    assert_fails(StatusCode.NOT_FOUND, "weighpoint.v1.Link", lambda: health.Check(unknown))
    watch = health.Watch(unknown, timeout=0.5)
    assert next(watch).status == health_pb2.HealthCheckResponse.SERVICE_UNKNOWN
    assert_fails(StatusCode.DEADLINE_EXCEEDED, "", lambda: next(watch))


def test_a_stop_ends_waiting_calls_as_unavailable(weighpoint, server, channel, part):
    pull = part.start_pull(version=5)
    watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
    assert next(watch).status == SERVING
    server[0].terminate()
    weighpoint.finish(server[0])
    assert_fails(StatusCode.UNAVAILABLE, "", lambda: next(watch))
    assert_fails(StatusCode.UNAVAILABLE, "", lambda: next(pull))


def test_large_tensors_with_default_settings_equal_pytorch(pb, part):
    torch.manual_seed(0)
    tensors = {"table": torch.randn(3001, 1024), "bias": torch.randn(7)}  # 12 MB
    options = {"lr": 0.01, "betas": (0.8, 0.9), "weight_decay": 0.1}
    reference = torch.optim.AdamW(tensors.values(), **options)

    def flat(parts):
        return torch.cat([each.flatten() for each in parts]).numpy()

    definition = pb.Definition(
        tensors=[{"name": name, "shape": each.shape} for name, each in tensors.items()],
        optimizer=json.dumps({"type": "adamw", **options}),
    )
    create = pb.CreateRequest(component="large", definition=definition)
    part.stub.Create(stream(create, flat(tensors.values())))
    for step in (1, 2, 3):
        for each in tensors.values():
            each.grad = torch.randn_like(each)
        reference.step()
        gradient = flat(each.grad for each in tensors.values())
        request = pb.StepRequest(component="large", gradient={}, weights={})
        answers = list(part.stub.Step(stream(request, gradient, sizes=[3_000_001])))
        assert answers[0].version == step
        assert answers[0].grad_norm == pytest.approx(np.linalg.norm(gradient.astype(float)))
        np.testing.assert_allclose(floats(answers), flat(tensors.values()), rtol=0, atol=2e-6)

    wanted = {"view": {"dtype": pb.BF16}, "tensors": ["bias", "table"]}
    data = b"".join(each.data for each in part.start_pull(component="large", weights=wanted))
    expected = torch.tensor(np.roll(floats(answers), 7)).bfloat16()
    assert torch.equal(torch.frombuffer(bytearray(data), dtype=torch.bfloat16), expected)


@pytest.mark.parametrize("sizes", [[1], [3, 0, 2], [5, 7], [11]])
def test_data_may_be_cut_anywhere(pb, part, sizes):
    messages = list(stream(pb.PushRequest(component="part"), [0.1, 0.2, 0.3], sizes))
    messages[0].data = messages.pop(1).data
    messages[-1].component = "ignored after the first message"
    part.stub.Push(iter([*messages, pb.PushRequest()]))
    expected = np.float32([1, 2, 3]) - np.float32([0.1, 0.2, 0.3])
    assert floats(part.step((), gradient=None)).tolist() == expected.tolist()


def test_compressed_messages(pb, part):
    part.create("zeros", np.zeros(100_001), shape=[100_000])
    request = pb.StepRequest(component="zeros", gradient={}, weights={})
    messages = stream(request, np.ones(100_001))
    assert set(floats(part.stub.Step(messages, compression=grpc.Compression.Gzip))) == {-1}


INVALID, MISSING = StatusCode.INVALID_ARGUMENT, StatusCode.NOT_FOUND
CONFLICT = StatusCode.FAILED_PRECONDITION
MISTAKES = {
    "a taken name": (StatusCode.ALREADY_EXISTS, "'part'", lambda p: p.create("part", [7, 8, 9])),
    "no name": (INVALID, "name", lambda p: p.create("")),
    "short weights": (INVALID, "8 bytes", lambda p: p.create("new", [1, 2])),
    "long weights": (INVALID, "more tensor data", lambda p: p.create("new", [1, 2, 3, 4])),
    "a negative size": (INVALID, "'w'", lambda p: p.create("new", shape=[-2])),
    "no JSON": (INVALID, "optimizer", lambda p: p.create("new", optimizer="adamw")),
    "an unknown option": (
        INVALID,
        "momentun",
        lambda p: p.create("new", optimizer='{"momentun":1}'),
    ),
    "no message": (INVALID, "CreateRequest", lambda p: p.stub.Create(iter([]))),
    "an unknown component": (MISSING, "'prat'", lambda p: p.pull(component="prat")),
    "an unknown stash": (MISSING, "stash 9", lambda p: p.pull(stash=9)),
    "an unknown tensor": (INVALID, "'x'", lambda p: p.push([1], gradient={"tensors": ["x"]})),
    "an unknown type": (INVALID, "dtype 7", lambda p: p.push(gradient={"dtype": 7})),
    "a short push": (INVALID, "8 bytes", lambda p: p.push([1, 1])),
    "a long push": (INVALID, "more tensor data", lambda p: p.push([1, 1, 1, 1])),
    "a short step": (INVALID, "8 bytes", lambda p: p.step([1, 1])),
    "data with no gradient": (INVALID, "gradient", lambda p: p.step(gradient=None)),
    "an unknown tensor to send": (INVALID, "'x'", lambda p: p.step(weights={"tensors": ["x"]})),
    "a step too far": (CONFLICT, "5", lambda p: p.push(writer={"step": 5})),
    "a gap in the sequence": (CONFLICT, "3", lambda p: p.push(writer={"sequence": 3})),
    "another generation": (CONFLICT, "generation", lambda p: p.step(writer={"generation": 99})),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_gets_its_code_and_changes_nothing(part, mistake):
    code, cause, call = MISTAKES[mistake]
    assert_fails(code, cause, lambda: call(part))
    part.assert_untouched()


def test_unknown_methods_and_messages(channel):
    absent = channel.unary_unary("/weighpoint.v1.Parameters/Train")
    assert_fails(StatusCode.UNIMPLEMENTED, "Train", lambda: absent(b""))
    describe = channel.unary_unary("/weighpoint.v1.Parameters/Describe")
    assert_fails(INVALID, "protobuf", lambda: describe(b'{"component": "part"}'))


def test_a_repeat_gets_the_first_answer(part):
    writer = {"generation": part.generation, "step": 1, "sequence": 1}
    assert part.step(writer=writer) == part.step(writer=writer)
    assert part.pull() == [0, 1, 2]


@pytest.mark.parametrize("values", [[], [5, 5]], ids=["before the data", "midway"])
@pytest.mark.parametrize("method", ["Create", "Push", "Step"])
def test_a_stream_that_is_cut_short_changes_nothing(weighpoint, pb, part, method, values):
    described = part.stub.Describe(pb.DescribeRequest(component="part"))
    first = {
        "Create": pb.CreateRequest(component="new", definition=described.definition),
        "Push": pb.PushRequest(component="part"),
        "Step": pb.StepRequest(component="part", gradient={}),
    }[method]
    sent, held = queue.Queue(), queue.Queue()

    def unfinished():
        yield from stream(first, values)
        sent.put(True)
        held.get()

    stub = getattr(part.stub, method)
    call = (stub if method == "Step" else stub.future)(unfinished())
    sent.get(timeout=30)
    assert part.names() == ["part"]  # it follows that data on the same connection
    call.cancel()
    held.put(True)
    part.assert_untouched()
    weighpoint.wait_until(lambda: succeeds(lambda: part.create("new")))
    assert part.pull(component="new") == [1, 2, 3]


def succeeds(call):
    try:
        call()
    except grpc.RpcError:
        return False
    return True


def test_a_pull_waits_for_its_version_or_its_deadline(part):
    assert_fails(StatusCode.DEADLINE_EXCEEDED, "", lambda: part.pull(version=1, timeout=0.2))
    waiting = part.start_pull(version=1)
    part.step()
    assert floats(waiting).tolist() == [0, 1, 2]


@pytest.mark.parametrize("ending", [StatusCode.DEADLINE_EXCEEDED, StatusCode.CANCELLED])
def test_a_step_that_gives_up_waiting_takes_its_gradient_back(weighpoint, pb, part, ending):
    timeout = 0.5 if ending == StatusCode.DEADLINE_EXCEEDED else 30
    call = part.start_step([5, 5, 5], timeout, writer={"contributor": 1}, expected_pushes=2)
    measure = pb.MeasureRequest(component="part", expected_pushes=1)
    assert part.stub.Measure(measure, timeout=30).squared_norm == 75
    if ending == StatusCode.CANCELLED:
        call.cancel()
    assert_fails(ending, "", lambda: next(call))
    measure.expected_pushes = 0
    weighpoint.wait_until(lambda: part.stub.Measure(measure).squared_norm == 0)
    answers = part.step(writer={"contributor": 2})
    assert floats(answers).tolist() == [0, 1, 2]


def test_a_repeat_takes_the_place_of_a_step_that_gave_up(part):
    fields = {"writer": {"contributor": 1, "step": 1, "sequence": 1}, "expected_pushes": 2}
    assert_fails(StatusCode.DEADLINE_EXCEEDED, "", lambda: part.step(timeout=0.25, **fields))
    repeat = part.start_step(**fields)
    assert_fails(StatusCode.DEADLINE_EXCEEDED, "", lambda: part.pull(version=1, timeout=0.25))
    part.push([2, 2, 2], writer={"contributor": 2})
    assert floats(repeat).tolist() == [-2, -1, 0]


def test_ranks_join_and_exchange(stubs, channel):
    pb = importlib.import_module("jobs_pb2")
    jobs = importlib.import_module("jobs_pb2_grpc").JobsStub(channel)

    def join(rank, timeout=30):
        request = pb.JoinRequest(job="j", rank=rank, ranks=2, address=f"at{rank}", note=f"n{rank}")
        return jobs.Join.future(request, timeout=timeout)

    def meet():
        second, first = join(1), join(0)
        assert first.result().generation == second.result().generation
        return first.result()

    def exchange(generation, parts):
        parts = [{"index": index, "value": value} for index, value in parts.items()]
        request = pb.ExchangeRequest(
            job="j", generation=generation, round="norm", part_count=3, parts=parts
        )
        return jobs.Exchange.future(request, timeout=30)

    assert_fails(INVALID, "rank", join(2).result)
    met = meet()
    assert (met.addresses, met.notes) == (["at0", "at1"], ["n0", "n1"])
    # In the order of arrival the sum would be 1.
    calls = [exchange(met.generation, each) for each in ({2: -1e20, 0: 1e20}, {}, {1: 1})]
    assert [call.result().sum for call in calls] == [0, 0, 0]
    assert exchange(met.generation, {1: 1}).result().sum == 0
    assert meet().generation != met.generation
    assert_fails(CONFLICT, "generation", exchange(met.generation, {1: 1}).result)
    assert_fails(StatusCode.DEADLINE_EXCEEDED, "", join(0, timeout=0.25).result)
    # A caller who has just left completes no meeting.
    assert_fails(StatusCode.DEADLINE_EXCEEDED, "", join(1, timeout=0.2).result)
