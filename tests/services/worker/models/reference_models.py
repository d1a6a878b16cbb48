"""Small random models of every family, and what `transformers` and PEFT compute with them."""

import json
import os
import subprocess
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file

SIZES = {
    "vocab_size": 256,
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
CONFIGS = {
    "gpt2": lambda: transformers.GPT2Config(
        vocab_size=256,
        n_embd=24,
        n_layer=4,
        n_head=2,
        n_positions=64,
        eos_token_id=0,
        bos_token_id=0,
    ),
    "llama3": lambda: transformers.LlamaConfig(
        **SIZES, head_dim=16, rope_parameters=dict(LLAMA3_ROPE), tie_word_embeddings=True
    ),
    "llama-biased": lambda: transformers.LlamaConfig(
        **SIZES,
        attention_bias=True,
        mlp_bias=True,
        pad_token_id=3,
        rope_parameters={"rope_type": "linear", "factor": 2.0, "rope_theta": 100.0},
    ),
    "qwen2": lambda: transformers.Qwen2Config(
        **SIZES, use_sliding_window=True, sliding_window=5, max_window_layers=2
    ),
    "mistral": lambda: transformers.MistralConfig(**SIZES, sliding_window=7),
}


def disturb(parameters, deviation=0.1):
    """Leaves no tensor with a special value, such as a bias of 0."""
    with torch.no_grad():
        for parameter in parameters:
            parameter += deviation * torch.randn_like(parameter)


def load(folder, dtype=torch.float32):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).eval()


def make_model(name, folder, dtype=torch.float32, **saving):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[name]())
    disturb(model.parameters())
    model.to(dtype).save_pretrained(folder, **saving)
    return load(folder)


def relative_error(value, expected):
    return ((value - expected).norm() / expected.norm()).item()


def trainable(model):
    """By the names that they are saved under."""
    named = model.named_parameters()
    return {name.replace(".default", ""): value for name, value in named if value.requires_grad}


def summed_loss(model, examples):
    """Each example is (tokens, targets), and goes through the model alone."""
    return sum(
        torch.nn.functional.cross_entropy(model(tokens[None]).logits[0], targets, reduction="sum")
        for tokens, targets in examples
    )


def native_gradients(rows, out, **request):
    """The summed loss and its gradients for rows of examples, which are packed if several."""
    examples = [example for row in rows for example in row]
    request = {
        **{
            name: str(value) if isinstance(value, Path) else value
            for name, value in request.items()
        },
        "out": str(out),
        "sequences": len(rows),
        "length": sum(len(tokens) for tokens, _ in rows[0]),
        "tokens": torch.cat([tokens for tokens, _ in examples]).tolist(),
        "targets": torch.cat([targets for _, targets in examples]).tolist(),
    }
    if len(examples) > len(rows):
        request["positions"] = [i for tokens, _ in examples for i in range(len(tokens))]
    program = Path(os.environ["WEIGHPOINT_BIN"], "tests/services/worker/models/gradients")
    result = subprocess.run([program], input=json.dumps(request), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    gradients = {name: 2 * value for name, value in load_file(out).items()}
    out.unlink()
    return float(result.stdout), gradients
