"""Jobs on every family, frozen or with adapters, and the folders that they give back."""

import json
import shutil

import peft
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer

from tests.end_to_end.reference import Data, saved_weights, train_sync
from tests.services.worker.models.reference_models import (
    load,
    make_model,
    relative_error,
    trainable,
)

STEPS = 3
START = ["model={path: start, context: 16}", "pipeline.schedule=sync", f"steps={STEPS}"]
SGD = "optimizer={type: sgd, lr: 0.1}"
TOKENS = torch.arange(40, 56)[None]


def check_training(weighpoint, text, reference):
    """Trains the reference as the job was."""
    optimizer = torch.optim.SGD(trainable(reference).values(), lr=0.1)
    expected = train_sync(reference, Data(text), [optimizer], STEPS, step_every=2)
    assert [line["loss"] for line in weighpoint.metrics()] == pytest.approx(expected, rel=1e-5)


def assert_same_logits(model, reference, tolerance=1e-4):
    assert relative_error(model(TOKENS).logits, reference(TOKENS).logits) < tolerance


def assert_same_files(first, second):
    files = [{path.name: path.read_bytes() for path in each.iterdir()} for each in (first, second)]
    assert files[0] == files[1]


@pytest.mark.parametrize("name, cuts", [("llama3", "[1,1,1,1]"), ("gpt2", "[1,3]")])
def test_a_job_trains_as_transformers_does(weighpoint, text, name, cuts):
    reference = make_model(name, weighpoint.folder / "start")
    result = weighpoint.train(*START, SGD, f"pipeline.layers={cuts}")
    assert ("dropout of 0.1" in result.stderr) == (name == "gpt2")
    check_training(weighpoint, text, reference)
    trained = load(weighpoint.folder / "run/model")
    assert_same_logits(trained, reference)
    assert trained.lm_head.weight is trained.get_input_embeddings().weight


@pytest.mark.parametrize("kind", ["llama", "mistral", "qwen2"])
def test_a_model_from_scratch_loads_in_transformers(weighpoint, text, kind):
    weighpoint.train(f"model.type={kind}", "model.key_heads=1", "optimizer={type: muon, lr: 0.02}")
    folder = weighpoint.folder / "run/model"
    model = load(folder)
    assert model.config.model_type == kind
    loss = weighpoint.metrics()[-1]["val_loss"]
    assert loss == pytest.approx(Data(text).val_loss(model, 2), rel=1e-5)
    assert AutoTokenizer.from_pretrained(folder)("é a").input_ids == list("é a".encode())
    weighpoint.run("export", "run", "out")
    assert_same_files(folder, weighpoint.folder / "out")


@pytest.mark.parametrize(
    "freeze, frozen",
    [("2", ["embed_tokens", ".0.", ".1."]), ("[lm_head, '*.k_proj']", ["lm_head", "k_proj"])],
)
def test_frozen_tensors_are_in_no_component_and_keep_their_bytes(weighpoint, text, freeze, frozen):
    reference = make_model("qwen2", weighpoint.folder / "start", torch.bfloat16)
    for name, value in reference.named_parameters():
        value.requires_grad = not any(part in name for part in frozen)
    weighpoint.train(*START, SGD, f"model.freeze={freeze}", "pipeline.layers=[1,2,1]")
    check_training(weighpoint, text, reference)
    assert_same_logits(load(weighpoint.folder / "run/model", "auto"), reference)

    saved = saved_weights(weighpoint.folder / "run")
    for name, first in load_file(weighpoint.folder / "start/model.safetensors").items():
        is_same = saved[name].dtype == first.dtype and torch.equal(saved[name], first)
        assert is_same == (name not in trainable(reference)), name
    stages = [f"run/stage{stage}" for stage in (1, 2)]
    weighpoint.run("export", "--service", "run", *stages, "held.safetensors")
    assert load_file(weighpoint.folder / "held.safetensors").keys() <= trainable(reference).keys()
    weighpoint.run("export", "run", "out")
    assert_same_files(weighpoint.folder / "run/model", weighpoint.folder / "out")


@pytest.mark.parametrize(
    "name, keys, targets",
    [
        ("gpt2", ["lora.targets=[c_attn, mlp.c_proj]"], ["c_attn", "mlp.c_proj"]),
        ("mistral", ["lora.targets=all-linear", "model.freeze=1"], None),
    ],
)
def test_adapters_train_as_in_peft_and_merge(weighpoint, text, name, keys, targets):
    folder = weighpoint.folder
    base = make_model(name, folder / "start", torch.bfloat16)
    job = [*START, "lora={rank: 4, alpha: 6}", *keys]
    weighpoint.train(*job, "out=first", "optimizer={type: sgd, lr: 0}", "steps=1")
    reference = peft.PeftModel.from_pretrained(base, folder / "first/model", is_trainable=True)
    assert_same_logits(reference.eval(), load(folder / "start"), 1e-6)
    assert any(".0." in name for name in trainable(reference)) == bool(targets)

    weighpoint.train(*job, SGD)
    check_training(weighpoint, text, reference)
    config = json.loads((folder / "run/model/adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"]) == (4, 6)
    assert not targets or config["target_modules"] == targets
    assert_same_logits(load(folder / "run/model"), reference)

    weighpoint.run("export", "run", "adapter")
    assert_same_files(folder / "run/model", folder / "adapter")
    weighpoint.train(*job, SGD, "lora.merge=true")
    shutil.move(folder / "start", folder / "moved")
    assert "--base" in weighpoint.run("export", "run", "merged", "--merge", status=1).stderr
    weighpoint.run("export", "run", "merged", "--merge", "--base", "moved")
    assert_same_files(folder / "run/model", folder / "merged")
    assert_same_logits(load(folder / "merged", "auto"), reference)


def test_other_frozen_weights_are_refused(weighpoint):
    model = make_model("llama3", weighpoint.folder / "start")
    weighpoint.train(*START, "lora.rank=2")
    model.model.layers[1].mlp.up_proj.weight.data *= 1.001
    model.save_pretrained(weighpoint.folder / "start")
    resumed = weighpoint.train(*START, "lora.rank=2", "steps=4", status=1)
    assert "model.frozen_weights" in resumed.stderr
    assert "not those" in weighpoint.run("export", "run", "out", "--merge", status=1).stderr


def test_streaming_changes_no_bit(weighpoint):
    weighpoint.train("model.type=llama", "out=resident")
    weighpoint.train("model.type=llama", "model.stream=true")
    assert_same_files(weighpoint.folder / "run/model", weighpoint.folder / "resident/model")


def test_a_mistake_is_named(weighpoint):
    make_model("llama3", weighpoint.folder / "start")
    for keys, cause in [
        ("lora.targets=q_proj", "lora needs a rank"),
        ("lora.rank=4 lora.targets=[q_proj,c_attn]", "'c_attn' names no linear module"),
        ("lora.rank=4 lora.targets=lm_head", "'lm_head' names no linear module"),
        ("lora.rank=4 model.freeze=4", "nothing to train"),
        ("lora.rank=4 model.path=null", "lora needs model.path"),
        ("model.freeze=5", "from 0 to 4"),
        ("model.freeze=model.layer.0", "'model.layer.0' names no tensor"),
        ("model.freeze=model", "nothing to train"),
        ("pipeline.layers=[2,1]", "add up to 4"),
        ("model.type=qwen2", "unlike the model in 'start'"),
    ]:
        assert cause in weighpoint.train(*START, *keys.split(), status=2).stderr
