"""status, import and export, against Python's safetensors and transformers."""

import base64
import json
import resource
import signal
import socket
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.end_to_end.reference import make_model
from weighpoint import connect

GRPCURL = Path(__file__).resolve().parents[2] / ".env/c/bin/grpcurl"


def call(address, method, **fields):
    command = [GRPCURL, "-plaintext", "-d", "@", address, f"weighpoint.v1.Parameters/{method}"]
    return subprocess.run(command, input=json.dumps(fields), capture_output=True, text=True)


def step(address, component, gradient, **fields):
    data = base64.b64encode(torch.as_tensor(gradient).float().numpy().tobytes()).decode()
    done = call(address, "Step", component=component, gradient={}, data=data, **fields)
    assert done.returncode == 0, done.stderr


def assert_same(found, expected):
    torch.testing.assert_close(dict(found), dict(expected), rtol=0, atol=0, equal_nan=True)


def files_of(folder):
    """Those of a store are left out: opening one rewrites them."""
    stores = [mark.parent for mark in folder.rglob("WEIGHPOINT")]
    paths = (path for path in folder.rglob("*") if not any(each in path.parents for each in stores))
    return {path: path.is_file() and path.read_bytes() for path in paths}


def assert_refused(weighpoint, line, cause, status=1):
    before = files_of(weighpoint.folder)
    (message,) = weighpoint.run(*line.split(), status=status).stderr.splitlines()
    assert cause in message
    assert files_of(weighpoint.folder) == before


def components(weighpoint, where):
    (service,) = json.loads(weighpoint.run("status", where, "--json").stdout)
    return {each["name"]: each for each in service["components"]}


def import_tensors(weighpoint, where, name, tensors, *words):
    save_file(tensors, weighpoint.folder / "in.safetensors")
    return weighpoint.run("import", "in.safetensors", name, "--service", where, *words)


def export_tensors(weighpoint, *words):
    weighpoint.run("export", *words, "out.safetensors")
    path = weighpoint.folder / "out.safetensors"
    tensors = {name: each.clone() for name, each in load_file(path).items()}
    path.unlink()
    return tensors


@pytest.fixture
def address(weighpoint):
    return weighpoint.serve()[1]


@pytest.fixture
def tensors():
    torch.manual_seed(0)
    return {
        "matrix": torch.randn(600, 1001),
        "odd": torch.randn(3),
        "empty": torch.zeros(0, 4),
        "scalar": torch.tensor(0.5),
        "größe 层": torch.tensor([float("inf"), float("nan"), -0.0, 1e-30, 7e4]),
    }


@pytest.mark.parametrize("types", ["float32", "bfloat16", "float16", "bfloat16 float32 float16"])
def test_an_import_comes_back_exactly(weighpoint, address, tensors, types):
    types = [getattr(torch, name) for name in types.split()]
    saved = {name: each.to(types[i % len(types)]) for i, (name, each) in enumerate(tensors.items())}
    import_tensors(weighpoint, address, "part", saved)
    found = export_tensors(weighpoint, "--service", address, "part")
    assert_same(found, {name: each.float() for name, each in saved.items()})


def test_a_folder_needs_no_service_and_types_round_as_in_pytorch(weighpoint, tensors):
    import_tensors(weighpoint, "./new/store", "part", tensors)
    assert_refused(weighpoint, "export new/store out", "--service new/store", status=2)
    for name, kind in [("bf16", torch.bfloat16), ("fp16", torch.float16)]:
        found = export_tensors(weighpoint, "--service", "new/store", "--dtype", name, "part")
        assert_same(found, {name: each.to(kind) for name, each in tensors.items()})


def test_a_folder_with_large_moments_keeps_them_in_the_store(weighpoint):
    """Each export replays a step on the moments that the one before has left."""
    weights = torch.randn(3_000_017, generator=torch.manual_seed(0))
    import_tensors(weighpoint, "./store", "part", {"w": weights}, "optimizer.lr=0.5")
    reference = torch.optim.AdamW([weights], lr=0.5)
    for _ in range(2):
        weights.grad = torch.randn_like(weights)
        reference.step()
        process, address = weighpoint.serve()
        with connect(address) as service:
            stepped = service.open("part").step({"w": weights.grad}, pull=True).weights["w"]
        process.kill()
        process.wait()
        found = export_tensors(weighpoint, "--service", "store", "part")
        assert_same(found, {"w": torch.from_numpy(stepped)})
        torch.testing.assert_close(found["w"], weights)


def test_shards_go_in_and_out_of_transformers(weighpoint, address):
    folder = weighpoint.folder
    model = make_model(folder / "whole").float()
    model.save_pretrained(folder / "shards", max_shard_size="30KB")
    assert len(list((folder / "shards").glob("*.safetensors"))) > 2
    weighpoint.run("import", "shards", "gpt", "--service", address)

    model.config.save_pretrained(folder / "out")
    weighpoint.run("export", "gpt", "out", "--service", address, "--max-shard-size", "40K")
    sizes = [
        sum(each.nbytes for each in load_file(path).values())
        for path in (folder / "out").glob("*.safetensors")
    ]
    assert len(sizes) > 2 and max(sizes) <= 40 * 1024
    loaded = AutoModelForCausalLM.from_pretrained(folder / "out")
    assert_same(loaded.state_dict(), model.state_dict())
    assert loaded.lm_head.weight is loaded.transformer.wte.weight


def test_an_imports_keys_decide_its_steps(weighpoint, address):
    weights = torch.tensor([1.0, 2, 3, 4])
    keys = "optimizer.type=sgd optimizer.lr=0.5 optimizer.momentum=0.9 clip_norm=2"
    schedule = "lr_schedule={type: multistep, milestones: [1], gamma: 0.5}"
    import_tensors(weighpoint, address, "part", {"w": weights}, *keys.split(), schedule)
    reference = torch.optim.SGD([weights], lr=0.5, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(reference, [1], 0.5)
    for gradient in ([3.0, 0, 4, 0], [0.5, 0.5, -1, 0]):
        step(address, "part", gradient)
        weights.grad = torch.tensor(gradient)
        torch.nn.utils.clip_grad_norm_(weights, 2)
        reference.step()
        scheduler.step()
    found = export_tensors(weighpoint, "--service", address, "part")
    torch.testing.assert_close(found["w"], weights)


def test_other_types_are_refused_or_left_out_by_name(weighpoint):
    mixed = {"w": torch.ones(3), "ids": torch.arange(3), "mask": torch.ones(1, dtype=torch.bool)}
    save_file(mixed, weighpoint.folder / "in.safetensors")
    assert_refused(weighpoint, "import in.safetensors part --service ./store", "'ids' is I64")
    said = import_tensors(weighpoint, "./store", "part", mixed, "--skip-other-types").stderr
    assert "'ids', which is I64" in said and "'mask', which is BOOL" in said
    assert_same(export_tensors(weighpoint, "--service", "store", "part"), {"w": mixed["w"]})


@pytest.mark.parametrize(
    ("line", "cause", "status"),
    [
        ("status stroe", "'stroe' is neither HOST:PORT nor a folder", 1),
        ("status ./stroe", "'./stroe' is neither", 1),
        ("status empty", "'empty' is neither a store nor a run", 1),
        ("status --jsno", "--json", 2),
        ("import in.safetensors", "usage: weighpoint import", 2),
        ("import absent p --service ./store", "absent", 1),
        ("import empty p --service ./store", "empty", 1),
        ("import text.txt p --service ./store", "text.txt", 1),
        ("import in.safetensors p --service localhost", "write ./localhost", 1),
        ("import in.safetensors p --service .", "holds other files", 1),
        ("import in.safetensors p --service ./store optimizer.lr=-1", "optimizer.lr", 2),
        ("import in.safetensors p --service ./store optimizer=sgd", "optimizer", 2),
        ("import in.safetensors p --service ./store lr_schedule=cosine", "lr_schedule", 2),
        ("import in.safetensors p --service ./store durabilty=step", "'durability'", 2),
        ("import in.safetensors --service ./store durability=commit", "component's name", 2),
        ("import in.safetensors p --service ./store max_staleness=2", "independent=true", 2),
        ("export part", "usage: weighpoint export", 2),
        ("export part out --service ./stroe", "'./stroe' is neither", 1),
        ("export part out --service empty", "neither a store nor a run", 1),
        ("export part out --service empty --dtype int8", "--dtype", 2),
        ("export part out --service empty --max-shard-size big", "'big'", 2),
        ("export part o.safetensors --service empty --max-shard-size 1G", "for a folder", 2),
    ],
)
def test_a_mistake_is_named_and_makes_no_file(weighpoint, line, cause, status):
    (weighpoint.folder / "empty").mkdir()
    save_file({"w": torch.ones(2)}, weighpoint.folder / "in.safetensors")
    assert_refused(weighpoint, line, cause, status)


def test_nothing_is_overwritten(weighpoint, address):
    import_tensors(weighpoint, address, "part", {"w": torch.ones(2)})
    weighpoint.run("export", "part", "out", "--service", address)
    save_file({"w": torch.zeros(2)}, weighpoint.folder / "in.safetensors")
    at = f"--service {address}"
    assert_refused(weighpoint, f"import in.safetensors part {at}", "'part': it exists already")
    assert_refused(weighpoint, f"export part in.safetensors {at}", "in.safetensors': File exists")
    assert_refused(weighpoint, f"export part out {at}", "already holds")
    assert_refused(weighpoint, f"export part text.txt {at}", "text.txt")
    assert_refused(weighpoint, f"export prat new {at}", "no component 'prat'")
    assert_refused(weighpoint, "export part new --service store", "in use by another process")
    assert_same(export_tensors(weighpoint, "--service", address, "part"), {"w": torch.ones(2)})


def test_a_merged_export_is_of_one_version(weighpoint, address):
    for name, tensor in [("net/a", "x"), ("net/b", "y"), ("network", "x")]:
        keys = ["optimizer.type=sgd", "optimizer.lr=1"]
        import_tensors(weighpoint, address, name, {tensor: torch.ones(2)}, *keys)
    at = f"--service {address}"
    assert_refused(weighpoint, f"export net network out {at}", "cannot merge 'network'")
    step(address, "net/a", [1, 2])
    assert_refused(weighpoint, f"export net out {at}", "'net/a' is at version 1 and 'net/b' at 0")
    step(address, "net/b", [3, 4])
    expected = {"x": torch.tensor([0.0, -1]), "y": torch.tensor([-2.0, -3])}
    for names in ("net", "net/", "net/b net/a"):
        assert_same(export_tensors(weighpoint, *at.split(), *names.split()), expected)


def test_a_finished_run_exports_as_its_model(weighpoint):
    folder = weighpoint.folder
    make_model(folder / "start", layers=2, width=16, context=32)
    weighpoint.train("model.path=start")  # on sequences shorter than the model's
    (folder / "run").rename(folder / "moved")
    weighpoint.run("export", "moved", "out")
    expected = {path.name: content for path, content in files_of(folder / "moved/model").items()}
    assert {path.name: content for path, content in files_of(folder / "out").items()} == expected
    (folder / "out/model.safetensors").unlink()
    assert_refused(weighpoint, "export moved out", "already has a config.json")

    weighpoint.run("export", "moved", "small", "--dtype", "bf16", "--max-shard-size", "8K")
    small = AutoModelForCausalLM.from_pretrained(folder / "small")
    whole = AutoModelForCausalLM.from_pretrained(folder / "moved/model")
    assert_same(small.state_dict(), whole.bfloat16().state_dict())
    assert small.lm_head.weight is small.transformer.wte.weight
    assert AutoTokenizer.from_pretrained(folder / "small")("hi").input_ids == list(b"hi")


def test_a_stopped_run_exports_its_newest_complete_commit(weighpoint):
    training = weighpoint.start_training(until_step=3)
    training.send_signal(signal.SIGTERM)
    weighpoint.finish(training, 1)
    stopped = components(weighpoint, "run")
    assert sorted(stopped) == ["run/embedding", "run/stage0", "run/stage1"]
    (version,) = {each["version"] for each in stopped.values()}

    # What a kill leaves when one component has made the next commit and the others have not.
    server, address = weighpoint.serve(data="run/state")
    gradient = torch.ones(stopped["run/stage1"]["parameters"])
    step(address, "run/stage1", gradient, commit={"keep": True})
    assert "in use by another process" in weighpoint.run("export", "run", "out", status=1).stderr
    server.terminate()
    weighpoint.finish(server)
    assert components(weighpoint, "run")["run/stage1"]["version"] == version + 1

    exported = export_tensors(weighpoint, "run")
    weighpoint.train(f"steps={version}", "out=undisturbed")
    assert_same(exported, load_file(weighpoint.folder / "undisturbed/model/model.safetensors"))
    weighpoint.train(f"steps={version + 2}")


def test_a_job_exports_from_a_shared_service(weighpoint, address):
    weighpoint.train(f"services=[{address}]", "name=job")
    import_tensors(weighpoint, address, "job/extra", {"w": torch.ones(2)})
    assert_refused(weighpoint, "export run out", "name its service with --service")
    expected = load_file(weighpoint.folder / "run/model/model.safetensors")
    for name in ("run", "job"):
        assert_same(export_tensors(weighpoint, "--service", address, name), expected)
    assert call(address, "Delete", component="job/stage1").returncode == 0
    assert_refused(weighpoint, f"export job out --service {address}", "2 of the 3 components")


def test_status_counts(weighpoint, address):
    assert weighpoint.run("status", address).stdout == f"{address}: 0 components\n"
    two = {"w": torch.ones(1024, 2), "b": torch.ones(1024)}
    import_tensors(weighpoint, address, "adam", two, "durability=commit")
    import_tensors(weighpoint, address, "plain", {"w": torch.ones(2)}, "optimizer.type=sgd")
    step(address, "plain", [1, 1])
    step(address, "adam", torch.ones(3072))
    assert call(address, "Commit", component="adam", options={"tag": 7}).returncode == 0
    stashed = {"view": {"dtype": "BF16"}, "stash": True}
    step(address, "adam", torch.full([3072], float("nan")), weights=stashed)

    found = components(weighpoint, address)
    (commit,) = found["adam"].pop("commits")
    assert (commit["tag"], commit["version"], commit["automatic"]) == (7, 1, False)
    assert found["plain"]["optimizer"] == {"type": "sgd"}
    assert found["adam"] == {
        "name": "adam",
        "version": 2,
        "generation": 1,
        "parameters": 3072,
        "tensors": 2,
        "state_bytes": pytest.approx(3072 * 12, abs=200),
        "stashes": 1,
        "stash_bytes": 3072 * 2,
        "skipped_steps": 1,
        "durable_version": 1,
        "steps_not_durable": 1,
        "seconds_not_durable": pytest.approx(30, abs=30),
        "copies": [],
        "optimizer": {},
        "durability": "commit",
        "commit_error": None,
    }
    _, titles, adam, plain, risk = weighpoint.run("status", address).stdout.splitlines()
    assert risk.startswith("Not on the disk: 1 step, ")
    assert len(titles) == len(adam) == len(plain) and "  sgd  " in plain
    assert dict(zip(titles.split(), adam.split(), strict=True)) == {
        "COMPONENT": "adam",
        "VERSION": "2",
        "GENERATION": "1",
        "PARAMETERS": "3.1K",
        "OPTIMIZER": "adamw",
        "STATE": f"{found['adam']['state_bytes'] / 1024:.1f}KiB",
        "STASHES": "6.0KiB",
        "SKIPPED": "1",
        "DURABLE": "1",
        "COMMITS": "1",
    }


def test_names_stay_text_in_the_status(weighpoint, address):
    name = 'é\x1b[2J\n\x9b"%s'
    import_tensors(weighpoint, address, name, {"w": torch.ones(2)})
    assert list(components(weighpoint, address)) == [name]
    _, titles, row, _ = weighpoint.run("status", "--service", address).stdout.splitlines()
    assert row.startswith(r'é\x1b[2J\x0a\x9b"%s  ') and len(row) == len(titles)


def test_status_shows_the_services_that_answer(weighpoint, address):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        absent = f"127.0.0.1:{deaf.getsockname()[1]}"
        table = weighpoint.run("status", absent, address, "store", status=1)
        listed = json.loads(weighpoint.run("status", absent, address, "--json", status=1).stdout)
    assert table.stdout == f"{address}: 0 components\n"
    first, second = table.stderr.splitlines()
    assert f"cannot reach {absent}" in first and "in use by another process" in second
    assert f"cannot reach {absent}" in listed[0]["error"]
    assert listed[1] == {"service": address, "components": []}


def test_status_shows_a_failed_commit(weighpoint):
    server, address = weighpoint.serve()
    import_tensors(weighpoint, address, "part", {"w": torch.ones(300_000)}, "durability=commit")
    step(address, "part", torch.ones(300_000))
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (1 << 20, resource.RLIM_INFINITY))
    assert call(address, "Commit", component="part").returncode != 0
    found = components(weighpoint, address)["part"]
    assert (found["version"], found["durable_version"]) == (1, 0)
    assert "File too large" in found["commit_error"]
    table = weighpoint.run("status", address).stdout
    assert table.endswith(f"The last commit of 'part' failed: {found['commit_error']}\n")
