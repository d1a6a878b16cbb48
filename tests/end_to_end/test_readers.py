"""Readers get one whole commit of a job that runs on, equal to a run that ends at that step."""

import importlib
import json
import math
import re
import runpy

import grpc
import numpy as np
import pytest
from safetensors.numpy import load_file

import weighpoint as wp
from tests.end_to_end.conftest import ROOT
from tests.end_to_end.test_grpc import pb, stubs  # noqa: F401
from tests.end_to_end.test_security import GUARDED, beside_secrets, secrets  # noqa: F401
from tests.services.samples import refused

JOB = ["name=demo", "commit_every=2", "pipeline.schedule=sync"]


def assert_is_model_of(weighpoint, step, weights, *job):
    weighpoint.train(*JOB, *job, f"steps={step}", f"out=until{step}")
    expected = load_file(weighpoint.folder / f"until{step}/model/model.safetensors")
    assert weights.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(weights[name], values, err_msg=name)


def test_a_stock_client_with_a_read_only_token(weighpoint, pb):  # noqa: F811
    address = weighpoint.serve(*GUARDED)[1]
    trust = grpc.ssl_channel_credentials((weighpoint.folder / "ca.pem").read_bytes())
    page = {"pb": pb, "np": np, "json": json, "math": math}
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/readers.md").read_text(), re.DOTALL)
    exec(blocks[-1], page)
    with grpc.secure_channel(address, trust) as channel:
        service = importlib.import_module("parameters_pb2_grpc").ParametersStub(channel)
        token = [("authorization", "Bearer reads")]
        news = service.Watch(pb.WatchRequest(job="demo"), metadata=token, timeout=60)
        assert next(news).part_count == 0
        credentials = ["--tls-ca", "ca.pem", "--token-file", "token"]
        training = weighpoint.start_training(*JOB, f"services={address}", *credentials)
        next(each for each in news if each.steps and each.steps[0] > 2)
        step, config, weights = page["read_model"](service, "reads")
        with pytest.raises(grpc.RpcError, match="keeps no commit of step 2"):
            page["read_model"](service, "reads", step=2)
        with pytest.raises(grpc.RpcError, match="token is wrong"):
            page["read_model"](service, "other")
    training.kill()

    assert_is_model_of(weighpoint, step, weights)
    assert config == json.loads((weighpoint.folder / f"until{step}/model/config.json").read_text())


def test_a_slow_reader_outlives_its_commit(weighpoint, pb):  # noqa: F811
    address = weighpoint.serve()[1]
    large = {"w": np.arange(8 << 20, dtype=np.float32)}
    with wp.connect(address) as service, grpc.insecure_channel(address) as channel:
        stub = importlib.import_module("parameters_pb2_grpc").ParametersStub(channel)
        for index in range(2):
            definition = pb.Definition(
                tensors=[pb.Tensor(name=f"w{index}", shape=[8 << 20])],
                optimizer='{"type": "sgd", "lr": 1}',
                durability=pb.DURABILITY_COMMIT,
                job_part=pb.JobPart(job="big", index=index, count=2),
            )
            commit = pb.CommitOptions(keep=True)
            first = pb.CreateRequest(component=str(index), definition=definition, commit=commit)
            stub.Create(iter([first, pb.CreateRequest(data=large["w"].tobytes())]))
            if index == 0:
                assert not next(stub.Watch(pb.WatchRequest(job="big", once=True))).steps
                with pytest.raises(grpc.RpcError, match="has 1 of its 2 parts"):
                    next(stub.PullModel(pb.PullModelRequest(job="big")))

        answers = stub.PullModel(pb.PullModelRequest(job="big"))
        assert next(answers).step == 0
        for name in "01":
            service.delete(name)
        assert b"".join(each.data for each in answers) == 2 * large["w"].tobytes()


def test_any_components_commit_can_be_read(weighpoint, pb):  # noqa: F811
    address = weighpoint.serve()[1]
    with wp.connect(address) as service, grpc.insecure_channel(address) as channel:
        part = service.create("one", {"w": np.zeros(2)}, {"type": "sgd", "lr": 1})
        for tag in 7, 9:
            part.step({"w": np.ones(2)})
            part.commit(tag, metadata=b"at %d" % tag, keep=True)
        part.step({"w": np.ones(2)})
        stub = importlib.import_module("parameters_pb2_grpc").ParametersStub(channel)

        def read(**wanted):
            first, *rest = stub.PullModel(pb.PullModelRequest(**wanted))
            values = np.frombuffer(b"".join(each.data for each in rest), "<f4")
            return first.step, first.commit_metadata, values.tolist()

        assert read(component="one") == (9, b"at 9", [-2, -2])
        assert read(component="one", step=7) == (7, b"at 7", [-1, -1])
        for wanted, cause in [
            ({"component": "one", "step": 8}, "component 'one': it has no such commit"),
            ({"component": "other"}, "no such component"),
            ({"component": "one", "job": "one"}, "has no job"),
        ]:
            with pytest.raises(grpc.RpcError, match=cause):
                read(**wanted)


def test_a_job_on_two_services_is_pulled_and_exported(weighpoint):
    first, second = (weighpoint.serve(data=name)[1] for name in ("one", "two"))
    job = [*JOB, f"services=[{first}, {second}]", "keep_last=1000"]
    with wp.connect(first, timeout=60) as one, wp.connect(second) as two:
        whole = wp.Job("demo", one, two)
        with refused(wp.NotFound, "there is no job 'demo'"):
            whole.pull()
        training = weighpoint.start_training(*job)
        next(step for step in whole.watch() if step >= 6)
        model, narrow = whole.pull(4), whole.pull(4, dtype="fp16")
        assert whole.pull().step >= 6
        with refused(wp.NotFound, "only 2 of the 3 components"):
            wp.Job("demo", one).pull()
    export = ["export", "demo", "--service", f"{first},{second}"]
    weighpoint.run(*export, "four", "--step", 4)
    assert ", 4, 2, 0" in weighpoint.run(*export, "five", "--step", 5, status=1).stderr
    training.kill()

    assert_is_model_of(weighpoint, 4, model.weights)
    exported = (weighpoint.folder / "four/model.safetensors").read_bytes()
    assert exported == (weighpoint.folder / "until4/model/model.safetensors").read_bytes()
    for name, values in model.weights.items():
        np.testing.assert_array_equal(narrow.weights[name], values.astype(np.float16))
    assert runpy.run_path(ROOT / "examples/reader.py")["sample"](model).startswith("The ")


def test_a_run_is_exported_while_it_releases_commits(weighpoint):
    training = weighpoint.start_training(*JOB, "commit_every=1", until_step=3)
    step = int(re.search(r"of step (\d+)", weighpoint.run("export", "run", "out").stderr)[1])
    assert "demo/stage0" in weighpoint.run("status", "run").stdout
    training.kill()
    assert_is_model_of(weighpoint, step, load_file(weighpoint.folder / "out/model.safetensors"))
