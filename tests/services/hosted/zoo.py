"""Small tasks whose models do what makes splitting hard."""

import random
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from weighpoint.torch.pipeline import Outcome, Task

WIDTH, VOCABULARY = 12, 30


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 1

    @staticmethod
    def backward(context, gradient):
        return -gradient


@dataclass
class Carried:
    stream: torch.Tensor
    extras: dict


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear = nn.BatchNorm1d(WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, carried, mask):
        stream = self.norm(carried.stream.relu_().mT).mT
        stream = functional.dropout(self.linear(stream), 0.2, self.training) * mask[..., None]
        return Carried(stream, {"signs": (stream > 0, "text"), **carried.extras})


class Keeper(nn.Module):
    """Leaves a loss in an attribute, as mixtures of experts do."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH)

    def forward(self, stream):
        stream = self.linear(stream)
        self.penalty = stream.square().mean()
        return stream


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(VOCABULARY, WIDTH)
        self.shift = nn.Parameter(torch.randn(WIDTH))
        self.frozen = nn.Linear(WIDTH, WIDTH).requires_grad_(False)
        self.unused = nn.Linear(2, 2)
        self.keeper = Keeper()
        self.blocks = nn.ModuleList(Block() for _ in range(3))
        self.twice = nn.Linear(WIDTH, WIDTH)
        self.for_long = nn.Linear(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY)
        self.head.weight = self.table.weight

    def forward(self, tokens, mask):
        first = self.table(tokens) + self.shift
        with torch.no_grad():
            level = first.mean()
        stream = Reversed.apply(self.keeper(self.twice(self.frozen(first))))
        if stream[0, 0, 0] > 0:
            stream = stream * 2
        carried = Carried(stream + 0, {"level": level})
        for block in self.blocks:
            carried = block(carried, mask)
        stream = checkpoint(self.twice, carried.stream, use_reentrant=False)
        if tokens.shape[1] > 7:
            stream = self.for_long(stream)
        stream = stream + first * carried.extras["signs"][0] + carried.extras["level"]
        return {"logits": self.head(stream), "penalty": self.keeper.penalty}


def sequences(count):
    return [torch.randint(1, VOCABULARY, (random.randint(3, 8),)) for _ in range(count)]


def pad(rows):
    tokens = pad_sequence(rows, batch_first=True)
    return {"tokens": tokens, "more": [{"mask": tokens > 0}, "text"]}


def awkward(examples=22):
    def loss(model, batch):
        tokens, mask = batch["tokens"], batch["more"][0]["mask"]
        result = model(tokens, mask)
        mean = functional.cross_entropy(result["logits"][mask], (tokens[mask] * 7) % VOCABULARY)
        return Outcome(0.1 * mean + result["penalty"], mask.sum(), tokens)

    def metrics(outcomes):
        return {"tokens": sum(int((each.outputs > 0).sum()) for each in outcomes)}

    return Task(Awkward(), sequences(examples), loss, sequences(5), pad, metrics)


def regression(model, width, examples=64):
    def loss(model, batch):
        return functional.mse_loss(model(batch[0]).float(), batch[1])

    data = [(x, x.flip(0).tanh()) for x in torch.randn(examples, width)]
    return Task(model, data, loss, data[:4])


def chain(layers=4, width=WIDTH):
    """Each layer's backward needs its weights."""
    return regression(nn.Sequential(*(Dense(width) for _ in range(layers))), width)


class Spread(nn.Module):
    """Repeats its input 2.2 million times with other factors, or adds such copies up."""

    def forward(self, values):
        factors = torch.linspace(0, 2, 2_200_000).view(-1, 1, 1)
        return values * factors if values.dim() == 2 else (values * factors).mean(0)


def widening():
    """More than 16 MiB lie between its layers 1 and 2."""
    return regression(nn.Sequential(nn.Linear(2, 2), Spread(), Spread(), nn.Linear(2, 2)), 2)


class Dense(nn.Linear):
    def __init__(self, width):
        super().__init__(width, width)

    def forward(self, x):
        return super().forward(x).tanh()


def failing():
    task = chain()

    def fail_in_a_stage(*_):
        if torch.is_grad_enabled():
            raise KeyError("no such thing")

    task.model[-1].register_forward_hook(fail_in_a_stage)
    return task


def from_transformers(name):
    import transformers as t

    sizes = dict(hidden_size=16, intermediate_size=24, num_hidden_layers=2, num_attention_heads=2)
    words = dict(vocab_size=VOCABULARY, bos_token_id=1, eos_token_id=2, pad_token_id=0)

    def text(rows):
        tokens = pad_sequence(rows, batch_first=True)
        labels = tokens.masked_fill(tokens == 0, -100)
        return {"input_ids": tokens, "attention_mask": (tokens > 0).long(), "labels": labels}

    def images(rows):
        return {
            "pixel_values": torch.randn(len(rows), 3, 16, 16),
            "labels": text(rows)["labels"][:, 0] % 2,
        }

    makers = {
        "gpt2": lambda: t.GPT2LMHeadModel(t.GPT2Config(n_embd=16, n_layer=2, n_head=2, **words)),
        "mixtral": lambda: t.MixtralForCausalLM(
            t.MixtralConfig(**sizes, **words, num_key_value_heads=1, num_local_experts=3,
                            output_router_logits=True, router_aux_loss_coef=1.0)
        ),
        "bart": lambda: t.BartForConditionalGeneration(
            t.BartConfig(d_model=16, encoder_layers=2, decoder_layers=2, encoder_ffn_dim=8,
                         decoder_ffn_dim=8, encoder_layerdrop=0.3, decoder_layerdrop=0.3, **words)
        ),
        "albert": lambda: t.AlbertForMaskedLM(t.AlbertConfig(**sizes, **words, embedding_size=8)),
        "vit": lambda: t.ViTForImageClassification(
            t.ViTConfig(**sizes, image_size=16, patch_size=8)
        ),
    }  # fmt: skip
    collate = images if name == "vit" else text
    return Task(
        makers[name](), sequences(12), lambda model, batch: model(**batch).loss, None, collate
    )
