"""Independent optimizers to hold kernels/update against, and seeded cases for them."""

import random

import torch

TYPES = ["sgd", "sutskever", "adam", "adamw", "nadam", "adafactor", "muon"]


class Sutskever(torch.optim.Optimizer):
    def __init__(self, params, lr=1e-3, momentum=0.0, weight_decay=0.0):
        super().__init__(params, dict(lr=lr, momentum=momentum, weight_decay=weight_decay))

    def step(self):
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                push = group["lr"] * (weight.grad + group["weight_decay"] * weight)
                momentum = group["momentum"] * self.state[weight].get("momentum_buffer", 0) + push
                self.state[weight]["momentum_buffer"] = momentum
                weight -= momentum


def reference(kind, parameters, **options):
    if kind == "adafactor":
        from transformers.optimization import Adafactor

        return Adafactor(parameters, **options)
    names = dict(sgd="SGD", adam="Adam", adamw="AdamW", nadam="NAdam", muon="Muon")
    method = Sutskever if kind == "sutskever" else getattr(torch.optim, names[kind])
    return method(parameters, **options)


FLAG = [False, True]
ADAM = dict(betas=[(0.8, 0.9), (0.0, 0.5)], eps=[1e-6, 0.1], maximize=FLAG)
CHOICES = {
    "sgd": dict(momentum=[0.5, 0.9], dampening=[0.3], nesterov=[True], maximize=FLAG),
    "sutskever": dict(momentum=[0.5, 0.9]),
    "adam": dict(ADAM, amsgrad=FLAG, decoupled_weight_decay=FLAG),
    "adamw": dict(ADAM, amsgrad=FLAG),
    "nadam": dict(ADAM, momentum_decay=[0.5], decoupled_weight_decay=FLAG),
    "adafactor": dict(
        eps=[(1e-2, 2.0)],
        clip_threshold=[0.5, 3.0],
        decay_rate=[-0.5],
        beta1=[0.0, 0.9],
        scale_parameter=FLAG,
        warmup_init=[True],
    ),
    "muon": dict(
        momentum=[0.0, 0.6],
        nesterov=FLAG,
        ns_coefficients=[(1.5, -0.5, 0.0)],
        ns_steps=[0, 3],
        eps=[1e3],
        adjust_lr_fn=["original", "match_rms_adamw"],
    ),
}


def random_options(kind, seed):
    """Seed 0 leaves every option at its default."""
    draw = random.Random(f"{kind} {seed}")
    choices = dict(CHOICES[kind], lr=[0.01, 0.05], weight_decay=[0.0, 0.3])
    options = {key: draw.choice(of) for key, of in choices.items() if seed and draw.random() < 0.65}
    if kind == "sgd" and ("dampening" in options or "momentum" not in options):
        options.pop("nesterov", None)
    if kind == "adafactor" and "lr" in options:
        options.update(relative_step=False, warmup_init=False)
    return options


def random_weights(kind, seed):
    """Seed 1 has tensors of several blocks, strips and tiles."""
    torch.manual_seed(seed)
    shapes = [(7, 33), (40, 9), (1, 5)] + [(270, 300), (530, 130)] * (seed == 1)
    if kind != "muon":
        shapes += [(), (67,), (3, 4, 5), (2, 3, 1, 2)]
        shapes += [(70_001,), (2, 300, 250), (3, 2100)] * (seed == 1)
    return {f"t{i}": torch.randn(shape) for i, shape in enumerate(shapes)}


def random_gradients(weights, dtype=torch.float32):
    return {name: torch.randn_like(weight).to(dtype) for name, weight in weights.items()}


def step_reference(optimizers, weights, gradients, scale=1.0):
    for name, weight in weights.items():
        weight.grad = gradients[name].to(weight.dtype) * scale if name in gradients else None
    for optimizer in optimizers:
        optimizer.step()


def assert_moved_alike(actual, expected, start, kind):
    """Muon's iteration magnifies bf16's rounding, which depends on the order of sums."""
    for name, origin in start.items():
        if kind == "muon":
            error, distance = actual[name] - expected[name], expected[name] - origin
            assert error.norm() <= 0.03 * distance.norm() + 1e-5, (name, error.norm())
        else:
            torch.testing.assert_close(actual[name], expected[name], rtol=3e-6, atol=3e-6)
