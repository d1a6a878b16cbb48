"""GPT-2 and Llama in PyTorch, a stage at a time, for training_peer.py."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from tests.benchmarks.training import Trial


def initialize(trial: Trial, inner: list[nn.Linear], outer: list[nn.Linear]) -> None:
    for linear in inner + outer:
        nn.init.normal_(
            linear.weight, std=0.02 / math.sqrt(2 * trial.layers if linear in outer else 1)
        )
        if linear.bias is not None:
            nn.init.zeros_(linear.bias)


class Gpt2Block(nn.Module):
    def __init__(self, trial: Trial) -> None:
        super().__init__()
        width, self.heads = trial.width, trial.heads
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention_in, self.attention_out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed_in, self.feed_out = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        initialize(trial, [self.attention_in, self.feed_in], [self.attention_out, self.feed_out])

    def forward(self, stream: Tensor) -> Tensor:
        qkv = self.attention_in(self.attention_norm(stream)).chunk(3, dim=-1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in qkv)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        stream = stream + self.attention_out(attended.transpose(1, 2).flatten(2))
        hidden = functional.gelu(self.feed_in(self.feed_norm(stream)), approximate="tanh")
        stream = stream + self.feed_out(hidden)
        return stream


class LlamaBlock(nn.Module):
    cosines: Tensor
    sines: Tensor

    def __init__(self, trial: Trial) -> None:
        super().__init__()
        width, self.head_width = trial.width, trial.width // trial.heads
        self.sizes = [width, *2 * [trial.key_heads * self.head_width]]
        self.attention_norm, self.feed_norm = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.attention_in = nn.Linear(width, sum(self.sizes), bias=False)
        self.attention_out = nn.Linear(width, width, bias=False)
        self.feed_in = nn.Linear(width, 2 * trial.hidden, bias=False)
        self.feed_out = nn.Linear(trial.hidden, width, bias=False)
        initialize(trial, [self.attention_in, self.feed_in], [self.attention_out, self.feed_out])
        rates = 10000 ** -(torch.arange(0, self.head_width, 2) / self.head_width)
        angles = torch.outer(torch.arange(trial.context), rates)
        self.register_buffer("cosines", angles.cos())
        self.register_buffer("sines", angles.sin())

    def rotate(self, heads: Tensor) -> Tensor:
        x, y = heads.chunk(2, dim=-1)
        turned = [x * self.cosines - y * self.sines, y * self.cosines + x * self.sines]
        return torch.cat(turned, dim=-1).to(heads.dtype)

    def forward(self, stream: Tensor) -> Tensor:
        qkv = self.attention_in(self.attention_norm(stream)).split(self.sizes, dim=-1)
        query, key, value = (
            part.unflatten(-1, (-1, self.head_width)).transpose(1, 2) for part in qkv
        )
        attended = functional.scaled_dot_product_attention(
            self.rotate(query), self.rotate(key), value, is_causal=True, enable_gqa=True
        )
        stream = stream + self.attention_out(attended.transpose(1, 2).flatten(2))
        gate, up = self.feed_in(self.feed_norm(stream)).chunk(2, dim=-1)
        stream = stream + self.feed_out(functional.silu(gate) * up)
        return stream


class Stage(nn.Module):
    """The first and the last both hold the tied token table, and start it alike."""

    def __init__(self, trial: Trial, rank: int) -> None:
        super().__init__()
        self.first, self.last = rank == 0, rank == trial.stages - 1
        self.autocast = trial.mode == "bf16 autocast"
        is_llama = trial.family == "llama"
        torch.manual_seed(0)
        if self.first or self.last:
            self.tokens = nn.Parameter(0.02 * torch.randn(trial.vocabulary, trial.width))
        torch.manual_seed(1 + rank)
        layers = trial.peer_layers[rank] if trial.peer_layers else trial.layers // trial.stages
        block = LlamaBlock if is_llama else Gpt2Block
        self.blocks = nn.Sequential(*(block(trial) for _ in range(layers)))
        self.positions = None
        if self.first and not is_llama:
            self.positions = nn.Parameter(0.02 * torch.randn(trial.context, trial.width))
        if self.last:
            self.final_norm = (nn.RMSNorm if is_llama else nn.LayerNorm)(trial.width, 1e-5)

    def forward(self, batch: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=self.autocast):
            if self.first:
                batch = functional.embedding(batch, self.tokens)
            if self.positions is not None:
                batch = batch + self.positions
            stream: Tensor = self.blocks(batch)
            return functional.linear(self.final_norm(stream), self.tokens) if self.last else stream


def mean_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())
