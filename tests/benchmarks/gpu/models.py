"""GPT-2 and Llama in plain PyTorch under Hugging Face's names, and their folders."""

import ctypes
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

EPSILON = 1e-5
ROTARY_BASE = 500_000.0


@dataclass(frozen=True)
class Shape:
    family: str
    layers: int
    width: int
    heads: int
    key_heads: int
    hidden: int
    vocabulary: int
    context: int = 1024

    @property
    def key_width(self) -> int:
        return self.width // self.heads * self.key_heads

    def flop_per_token(self) -> int:
        """Forward and backward, counted as PaLM does: all of attention, and no recomputation."""
        feed = (2 if self.family == "gpt2" else 3) * self.hidden
        layer = self.width * (2 * self.width + 2 * self.key_width + feed + 2 * self.context)
        return 6 * (self.layers * layer + self.width * self.vocabulary)


class InputMajor(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(inputs, outputs))
        self.bias = nn.Parameter(torch.empty(outputs))

    def forward(self, stream: Tensor) -> Tensor:
        return functional.linear(stream, self.weight.T, self.bias)


def split_heads(stream: Tensor, heads: int) -> Tensor:
    return stream.unflatten(-1, (heads, -1)).transpose(1, 2)


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    shares = key.shape[1] != query.shape[1]
    mixed = functional.scaled_dot_product_attention(
        query, key, value, is_causal=True, enable_gqa=shares
    )
    return mixed.transpose(1, 2).flatten(2)


class Gpt2Block(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, hidden, self.heads = shape.width, shape.hidden, shape.heads
        self.ln_1, self.ln_2 = nn.LayerNorm(width, EPSILON), nn.LayerNorm(width, EPSILON)
        self.attn = nn.ModuleDict(
            {"c_attn": InputMajor(width, 3 * width), "c_proj": InputMajor(width, width)}
        )
        self.mlp = nn.ModuleDict(
            {"c_fc": InputMajor(width, hidden), "c_proj": InputMajor(hidden, width)}
        )

    def forward(self, stream: Tensor) -> Tensor:
        parts = self.attn["c_attn"](self.ln_1(stream)).chunk(3, dim=-1)
        stream = stream + self.attn["c_proj"](
            attend(*(split_heads(each, self.heads) for each in parts))
        )
        hidden = functional.gelu(self.mlp["c_fc"](self.ln_2(stream)), approximate="tanh")
        stream = stream + self.mlp["c_proj"](hidden)
        return stream


def rotate(heads: Tensor, turns: Tensor) -> Tensor:
    (first, second), (cosine, sine) = heads.chunk(2, dim=-1), turns
    turned = torch.cat([first * cosine - second * sine, second * cosine + first * sine], dim=-1)
    return turned.to(heads.dtype)


def projections(**sizes: tuple[int, int]) -> nn.ModuleDict:
    return nn.ModuleDict(
        {f"{name}_proj": nn.Linear(*each, bias=False) for name, each in sizes.items()}
    )


class LlamaBlock(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, hidden, self.shape = shape.width, shape.hidden, shape
        self.input_layernorm = nn.RMSNorm(width, EPSILON)
        self.post_attention_layernorm = nn.RMSNorm(width, EPSILON)
        square, keys = (width, width), (width, shape.key_width)
        self.self_attn = projections(q=square, k=keys, v=keys, o=square)
        self.mlp = projections(gate=(width, hidden), up=(width, hidden), down=(hidden, width))

    def forward(self, stream: Tensor, turns: Tensor) -> Tensor:
        attention, mlp, shape = self.self_attn, self.mlp, self.shape
        normed = self.input_layernorm(stream)
        query = rotate(split_heads(attention["q_proj"](normed), shape.heads), turns)
        key = rotate(split_heads(attention["k_proj"](normed), shape.key_heads), turns)
        value = split_heads(attention["v_proj"](normed), shape.key_heads)
        stream = stream + attention["o_proj"](attend(query, key, value))
        normed = self.post_attention_layernorm(stream)
        hidden = functional.silu(mlp["gate_proj"](normed)) * mlp["up_proj"](normed)
        stream = stream + mlp["down_proj"](hidden)
        return stream


class Model(nn.Module):
    """Its output layer is the token table. Calling it gives the mean loss."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.is_gpt2 = shape.family == "gpt2"
        block = Gpt2Block if self.is_gpt2 else LlamaBlock
        self.tokens = nn.Embedding(shape.vocabulary, shape.width)
        if self.is_gpt2:
            self.positions = nn.Embedding(shape.context, shape.width)
        self.blocks = nn.ModuleList(block(shape) for _ in range(shape.layers))
        self.norm = (nn.LayerNorm if self.is_gpt2 else nn.RMSNorm)(shape.width, EPSILON)

    def score(self, stream: Tensor, targets: Tensor) -> Tensor:
        logits = functional.linear(self.norm(stream), self.tokens.weight)
        return functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())

    def forward(self, tokens: Tensor, targets: Tensor, turns: Tensor) -> Tensor:
        stream = self.tokens(tokens)
        if self.is_gpt2:
            stream = stream + self.positions.weight
        for block in self.blocks:
            stream = block(stream) if self.is_gpt2 else block(stream, turns)
        return self.score(stream, targets)


def rotary_turns(shape: Shape, device: str) -> Tensor:
    """[cosine and sine, context, half a head]"""
    pairs = shape.width // shape.heads // 2
    rates = ROTARY_BASE ** -(torch.arange(pairs, device=device) / pairs)
    angles = torch.outer(torch.arange(shape.context, device=device), rates)
    return torch.stack([angles.cos(), angles.sin()])


def outline(shape: Shape) -> Model:
    with torch.device("meta"):
        return Model(shape)


def count_parameters(shape: Shape) -> int:
    return sum(each.numel() for each in outline(shape).parameters())


def first_weights(shape: Shape, device: str) -> Iterator[tuple[str, Tensor]]:
    """In bf16, one at a time."""
    chance = torch.Generator(device).manual_seed(0)
    for name, each in outline(shape).named_parameters():
        weight = torch.empty(each.shape, dtype=torch.bfloat16, device=device)
        if each.ndim == 2:
            yield name, weight.normal_(0, 0.02, generator=chance)
        else:
            yield name, weight.fill_(name.endswith("weight"))


def create(shape: Shape, device: str, dtype: torch.dtype) -> Model:
    model = outline(shape)
    weights = {name: each.to(dtype) for name, each in first_weights(shape, device)}
    model.load_state_dict(weights, assign=True)
    return model


def _published_name(shape: Shape, name: str) -> str:
    part, _, rest = name.partition(".")
    if shape.family == "gpt2":
        parts = {"tokens": "wte", "positions": "wpe", "blocks": "h", "norm": "ln_f"}
        return f"transformer.{parts[part]}.{rest}"
    parts = {"tokens": "embed_tokens", "blocks": "layers", "norm": "norm"}
    return f"model.{parts[part]}.{rest}"


def _config(shape: Shape) -> dict[str, object]:
    common = {
        "model_type": shape.family,
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.width,
        "num_attention_heads": shape.heads,
        "max_position_embeddings": shape.context,
        "vocab_size": shape.vocabulary,
        "tie_word_embeddings": True,
    }
    if shape.family == "gpt2":
        return common | {
            "n_inner": shape.hidden,
            "attn_pdrop": 0,
            "embd_pdrop": 0,
            "resid_pdrop": 0,
        }
    own = {"num_key_value_heads": shape.key_heads, "intermediate_size": shape.hidden}
    return common | own | {"rms_norm_eps": EPSILON, "rope_theta": ROTARY_BASE}


def write_folder(shape: Shape, device: str, folder: Path) -> Path:
    """The first weights, as Hugging Face lays them out. With no tokenizer, tokens are bytes."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(_config(shape)))
    entries, end = {}, 0
    for name, each in outline(shape).named_parameters():
        start, end = end, end + 2 * each.numel()
        entry = {"dtype": "BF16", "shape": each.shape, "data_offsets": [start, end]}
        entries[_published_name(shape, name)] = entry
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for _, weight in first_weights(shape, device):
            here = weight.cpu()
            file.write((ctypes.c_char * here.nbytes).from_address(here.data_ptr()))
    return folder
