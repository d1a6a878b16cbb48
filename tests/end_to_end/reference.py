"""What a job must compute, on `transformers`' unsplit model and PyTorch's optimizers."""

import copy
from collections import defaultdict
from statistics import fmean

import torch
from safetensors.torch import load_file
from transformers import GPT2Config, GPT2LMHeadModel


def make_model(folder, layers=3, width=24, heads=2, context=16, tied=True):
    """A saved model in which no tensor has a special value, such as a bias of 0."""
    torch.manual_seed(0)
    config = GPT2Config(
        vocab_size=256,
        n_layer=layers,
        n_embd=width,
        n_head=heads,
        n_positions=context,
        tie_word_embeddings=tied,
        resid_pdrop=0.0,
        embd_pdrop=0.0,
        attn_pdrop=0.0,
        bos_token_id=0,
        eos_token_id=0,
    )
    model = GPT2LMHeadModel(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model.double()


def saved_weights(run):
    return load_file(run / "model/model.safetensors")


def relative_error(value, expected):
    return ((value - expected).norm() / expected.norm()).item()


def _bits(seed, n):
    z = (seed + (n + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB % 2**64
    return z ^ (z >> 31)


class Data:
    """The order of the data, as docs/jobs.md states it."""

    def __init__(self, text, micro_batch=2, length=16, seed=0):
        self.tokens = torch.tensor(list(text))
        self.split = len(text) - len(text) // 10
        self.rows, self.length, self.seed = micro_batch, length, seed

    def _loss(self, model, starts):
        windows = torch.stack([self.tokens[at : at + self.length + 1] for at in starts])
        logits = model(windows[:, :-1]).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())

    def loss(self, model, micro_batch):
        numbers = range(micro_batch * self.rows, (micro_batch + 1) * self.rows)
        return self._loss(
            model, [_bits(self.seed, n) % (self.split - self.length) for n in numbers]
        )

    def val_loss(self, model, batches):
        starts = [self.split + n * self.length for n in range(batches * self.rows)]
        return self._loss(model, starts).item()


def train_sync(model, data, optimizers, steps, step_every, clip=None, schedulers=()):
    """Each step's loss."""
    losses = []
    for step in range(steps):
        batches = range(step * step_every, (step + 1) * step_every)
        loss = sum(data.loss(model, i) for i in batches) / step_every
        model.zero_grad()
        loss.backward()
        if clip:
            clip(model)
        for stepped in (*optimizers, *schedulers):
            stepped.step()
        losses.append(loss.item())
    return losses


def stage_of(name, stages):
    """For a model with one layer a stage. A tied table counts as the first stage's."""
    if ".h." in name:
        return int(name.split(".")[2])
    return 0 if ".wte." in name or ".wpe." in name else stages - 1


class AsyncRun:
    """The `async` schedule in one process, from its formula, with AdamW at a constant rate."""

    def __init__(self, model, predict, further=None, flushes=(), **options):
        """`further` may be "nag" or "look_ahead". The pipeline drains after the `flushes`."""
        self.model, self.predict, self.further, self.flushes = model, predict, further, flushes
        self.records = []  # by step, then by name: the gradient's norm, the gap and the staleness
        self.optimizer = torch.optim.AdamW(model.parameters(), **options)
        self.history = []  # by version, then by name: the weights and the optimizer's state
        self._remember()

    def _remember(self):
        self.history.append(
            {
                name: (value.detach().clone(), copy.deepcopy(self.optimizer.state.get(value)))
                for name, value in self.model.named_parameters()
            }
        )

    def weights(self, name, version, ahead):
        value, state = self.history[version][name]
        if version == 0 or self.predict == "none":
            return value
        if self.predict == "linear":
            return value - ahead * (self.history[version - 1][name][0] - value)
        group = self.optimizer.param_groups[0]
        beta1, beta2 = group["betas"]
        for n in range(1, ahead + 1):
            t = version + n
            momentum = beta1**n * state["exp_avg"] / (1 - beta1**t)
            scale = (state["exp_avg_sq"] / (1 - beta2**t)).sqrt() + group["eps"]
            value = (
                value * (1 - group["lr"] * group["weight_decay"]) - group["lr"] * momentum / scale
            )
        return value

    def forward_weights(self, name, micro_batch, step_every, delay):
        """Their version, and their values."""
        due = micro_batch // step_every
        flushed = max((step for step in self.flushes if step <= due), default=0)
        version = (micro_batch - delay) // step_every
        version, ahead = (flushed, 0) if version < flushed else (version, due - version)
        ahead = {"nag": max(ahead, 1), "look_ahead": ahead + 1, None: ahead}[self.further]
        return version, self.weights(name, version, ahead)

    def _record(self, used):
        """`used` has the results of forward_weights for the step, by name."""
        self.records.append(
            {
                name: {
                    "grad_norm": value.grad.norm().item(),
                    "gap": (value - used[name][0][1]).norm().item(),
                    "staleness": len(self.records) - fmean(version for version, _ in used[name]),
                }
                for name, value in self.model.named_parameters()
            }
        )

    def train(self, data, steps, step_every, delay_of, clip=None):
        """Each step's loss. `delay_of` gives d + lag for a tensor's name."""
        stale = copy.deepcopy(self.model)
        losses = []
        for step in range(steps):
            stale.zero_grad()
            losses.append(0.0)
            used = defaultdict(list)
            for i in range(step * step_every, (step + 1) * step_every):
                for name, value in stale.named_parameters():
                    used[name].append(self.forward_weights(name, i, step_every, delay_of(name)))
                    value.data.copy_(used[name][-1][1])
                loss = data.loss(stale, i) / step_every
                loss.backward()
                losses[-1] += loss.item()
            for value, twin in zip(self.model.parameters(), stale.parameters(), strict=True):
                value.grad = twin.grad.clone()
            self._record(used)
            if clip:
                clip(self.model)
            self.optimizer.step()
            self._remember()
        return losses
