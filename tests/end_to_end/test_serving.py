"""Served native stages beside transformers, through RemoteModule and through stock gRPC."""

import importlib
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import torch
from grpc_health.v1 import health_pb2, health_pb2_grpc
from torch.nn.functional import cross_entropy

from tests.end_to_end.conftest import ROOT
from tests.end_to_end.reference import make_model, relative_error
from weighpoint.torch import RemoteModule

SETTINGS = ["out=run", "device=cpu", "precision=fp32", "threads=1", "--listen=127.0.0.1:0"]
TINY = "model={layers: 2, width: 16, heads: 2, context: 8}"


def serve(weighpoint, *words):
    process = weighpoint.start("worker", *words[:1], *SETTINGS, "--serve", *words[1:])
    line = process.stdout.readline()
    assert line.startswith("listening on "), process.communicate()[1]
    return process, line.split()[-1]


def sequence_losses(model, tokens, targets):
    logits = model(tokens).logits.transpose(1, 2)
    return cross_entropy(logits, targets, reduction="none").sum(1)


@pytest.mark.parametrize("stages", [1, 3])
def test_served_stages_train_as_the_whole_model_does(weighpoint, stages):
    model = make_model(weighpoint.folder / "model", tied=stages == 1)
    words = "model.path=model", f"pipeline.stages={stages}", "optimizer={type: sgd, lr: 0.01}"
    *body, last = (RemoteModule(serve(weighpoint, *words, f"--rank={n}")[1]) for n in range(stages))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    tokens, targets = torch.randint(256, (2, 5, 16))  # a micro-batch and a part of one
    targets[:, :3] = -100
    for _ in range(3):
        hidden = tokens
        for stage in body:
            hidden = stage(hidden)
        found, wanted = last(hidden, targets), sequence_losses(model, tokens, targets)
        assert relative_error(found, wanted) < 1e-5
        for losses in found, wanted:
            (losses @ torch.linspace(0, 1, 5).to(losses)).backward()
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize(
    ("way", "limit"),
    [("--frozen", 1e-5), ("model.freeze=2", 1e-5), ("--frozen precision=bf16", 0.03)],
)
def test_a_frozen_stage_gives_its_inputs_gradient(weighpoint, way, limit):
    block = make_model(weighpoint.folder / "model").transformer.h[1]
    words = "model.path=model", "pipeline.layers=[1, 1, 1]", "--rank=1", *way.split()
    remote = RemoteModule(serve(weighpoint, *words)[1])
    hidden = torch.randn(3, 16, 24, dtype=torch.float64, requires_grad=True)
    for _ in range(2):
        outputs = remote(hidden), block(hidden)
        gradients = [torch.autograd.grad(each.square().sum(), hidden)[0] for each in outputs]
        assert relative_error(*outputs) < limit and relative_error(*gradients) < limit
    assert remote.info().version == 0


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stubs")
    outputs = f"--python_out={folder}", f"--grpc_python_out={folder}"
    command = sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT}/proto", *outputs
    subprocess.run([*command, "modules.proto"], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield importlib.import_module("modules_pb2"), importlib.import_module("modules_pb2_grpc")


def answer(method, *messages):
    replies = list(method(iter(messages), timeout=60))
    return replies[0], b"".join(each.data for each in replies)


def refusal(method, *messages):
    with pytest.raises(grpc.RpcError) as caught:
        answer(method, *messages)
    return caught.value.code().name


def test_a_stock_client_calls_it(weighpoint, api):
    pb, stubs = api
    _, address = serve(weighpoint, TINY, "pipeline.stages=2", "--rank=0")
    with grpc.insecure_channel(address) as channel:
        health = health_pb2.HealthCheckRequest(service="weighpoint.v1.Modules")
        assert health_pb2_grpc.HealthStub(channel).Check(health).status == 1
        stub = stubs.ModulesStub(channel)
        info = stub.Info(pb.InfoRequest())
        assert list(info.inputs) == [pb.Schema(name="tokens", type="INT32", shape=[8])]
        assert list(info.outputs) == [pb.Schema(name="hidden", type="FP32", shape=[8, 16])]

        tokens = np.arange(16, dtype=np.int32).tobytes()
        for rows, data in (0, b""), (1, tokens), (3, tokens), (2, b"\x7f" * 64):
            assert (
                refusal(stub.Forward, pb.ForwardRequest(rows=rows, data=data)) == "INVALID_ARGUMENT"
            )
        assert refusal(stub.Forward, pb.ForwardRequest(rows=2**63)) == "RESOURCE_EXHAUSTED"
        start = pb.ForwardRequest(rows=2, train=True, keep=True, data=tokens[:5])
        first, hidden = answer(stub.Forward, start, pb.ForwardRequest(data=tokens[5:]))
        assert hidden == RemoteModule(address)(torch.arange(16).view(2, 8)).data.numpy().tobytes()

        def backward(**fields):
            return pb.BackwardRequest(**{"ticket": first.ticket, "data": hidden} | fields)

        assert refusal(stub.Backward, backward(data=hidden[4:])) == "INVALID_ARGUMENT"
        with ThreadPoolExecutor(8) as threads:
            repeats = threads.map(answer, [stub.Backward] * 8, [backward(request_id=7)] * 8)
            assert [reply.version for reply, _ in repeats] == [1] * 8
        assert refusal(stub.Backward, backward(request_id=8)) == "FAILED_PRECONDITION"
        assert refusal(stub.Backward, backward(ticket=1)) == "NOT_FOUND"
        assert stub.Info(pb.InfoRequest()).version == 1


def test_a_restart_resumes_and_refuses_another_model(weighpoint):
    tokens = torch.arange(8)[None]
    process, address = serve(weighpoint, TINY, "step_every=2")
    remote = RemoteModule(address)
    before = remote(tokens, tokens)
    before.backward()
    process.send_signal(signal.SIGTERM)
    weighpoint.finish(process)
    words = "worker", TINY, *SETTINGS, "--serve", "model.heads=4"
    assert "model.heads is 4, but was 2" in weighpoint.run(*words, status=1).stderr
    serve(weighpoint, TINY, f"--listen={address}")
    assert remote(tokens, tokens) < before and remote.info().version == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--max-batch=4", "--max-batch needs --serve"),
        ("--serve --min-batch=5 --max-batch=4", "cannot be more than"),
        ("--serve --listen=0.0.0.0:0", "needs --tls-cert"),
        ("--serve pipeline.replicas=2", "no pipeline.replicas"),
    ],
)
def test_wrong_usage_names_its_cause(weighpoint, line, cause):
    assert cause in weighpoint.run("worker", "job.yaml", *line.split(), status=2).stderr


def test_the_example_learns_through_its_expert(weighpoint):
    task = f"model.task={ROOT}/examples/serving/expert.py:expert"
    _, address = serve(weighpoint, ROOT / "examples/serving/expert.yaml", task)
    client = [sys.executable, ROOT / "examples/serving/client.py", address]
    printed = subprocess.run(client, check=True, capture_output=True, text=True).stdout
    losses = [float(each) for each in re.findall(r"loss (\S+)", printed)]
    assert losses[-1] < losses[0] / 4
