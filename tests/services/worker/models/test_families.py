"""Losses and gradients of the native model, against `transformers` and PEFT."""

import json

import peft
import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

from tests.services.worker.models.reference_models import (
    CONFIGS,
    disturb,
    load,
    make_model,
    native_gradients,
    relative_error,
    summed_loss,
    trainable,
)


def draw_rows(lengths, masked=False):
    """With `masked`, the first half of each example has no targets."""
    generator = torch.Generator().manual_seed(1)
    rows = []
    for row in lengths:
        rows.append([])
        for length in row:
            tokens, targets = torch.randint(0, 32, (2, length), generator=generator)
            targets[: masked * length // 2] = -100
            rows[-1].append((tokens, targets))
    return rows


PLAIN = draw_rows([[48], [48]])
PACKED = draw_rows([[20, 1, 27], [9, 39]], masked=True)


def check(reference, rows, tmp_path, tolerance=1e-4, cuts=(1, 4), **request):
    reference.zero_grad()
    loss = summed_loss(reference, [example for row in rows for example in row])
    loss.backward()
    expected = trainable(reference)
    for stages in cuts:
        out = tmp_path / "gradients.safetensors"
        found_loss, found = native_gradients(rows, out, stages=stages, **request)
        assert found_loss == pytest.approx(loss.item(), rel=tolerance / 10)
        assert found.keys() == expected.keys()
        for name, value in expected.items():
            assert relative_error(found[name], value.grad) < tolerance, name


@pytest.mark.parametrize("name", CONFIGS)
def test_a_random_model_plain_and_packed(name, tmp_path):
    reference = make_model(name, tmp_path)
    check(reference, PLAIN, tmp_path, model=tmp_path)
    check(reference, PACKED, tmp_path, model=tmp_path)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_shards_of_any_float_type(dtype, tmp_path):
    reference = make_model("mistral", tmp_path, dtype, max_shard_size="20KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    check(reference, PLAIN, tmp_path, cuts=[2], model=tmp_path)


@pytest.mark.parametrize("name", ["llama3", "llama-biased", "qwen2"])
def test_the_spellings_of_transformers_4(name, tmp_path):
    reference = make_model(name, tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    scaling = config.pop("rope_parameters")
    config["rope_theta"] = scaling.pop("rope_theta")
    if name == "llama-biased":
        scaling["type"] = scaling.pop("rope_type")
    config["rope_scaling"] = None if name == "qwen2" else scaling
    config.pop("layer_types", None)
    (tmp_path / "config.json").write_text(json.dumps(config))
    check(reference, PLAIN, tmp_path, cuts=[1], model=tmp_path)


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize(
    "name, options",
    [
        ("gpt2", {"target_modules": "all-linear"}),
        ("llama3", {}),
        ("qwen2", {"target_modules": "all-linear", "use_rslora": True}),
        ("mistral", {"target_modules": ["k_proj", "up_proj"], "layers_to_transform": [2]}),
    ],
)
def test_lora_equals_pefts(name, options, tmp_path):
    config = peft.LoraConfig(r=3, lora_alpha=5, **options)
    reference = peft.get_peft_model(make_model(name, tmp_path), config).eval()
    disturb(trainable(reference).values())
    reference.save_pretrained(tmp_path / "adapter")
    check(reference, PACKED, tmp_path, model=tmp_path, adapter=tmp_path / "adapter")


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_pretrained_model(name, tmp_path):
    folder = snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    tokenizer = AutoTokenizer.from_pretrained(folder)
    text = f"The weights of a stage move{tokenizer.eos_token} one step ahead, and then again."
    tokens = torch.tensor(tokenizer(text).input_ids)
    check(load(folder), [[(tokens[:-1], tokens[1:])]], tmp_path, tolerance=1e-3, model=folder)
