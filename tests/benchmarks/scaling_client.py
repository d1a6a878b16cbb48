"""A client that scaling.py starts. It takes its Sizes as JSON, and prints each phase's seconds."""

import json
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

import weighpoint


@dataclass(frozen=True)
class Sizes:
    components: int = 1
    tensors: int = 1
    length: int = 64
    steps: int = 10
    durability: str = "commit"
    through_torch: bool = False


def plain_phases(sizes: Sizes) -> Iterator[str]:
    """Yields each phase's name at its end."""
    arrays = {f"t{index}": np.ones(sizes.length, np.float32) for index in range(sizes.tensors)}
    names = [f"c{index}" for index in range(sizes.components)]
    with weighpoint.connect("./store") as service:
        yield ""
        options = {"optimizer": {"type": "adamw"}, "durability": sizes.durability}
        parts = [service.create(name, arrays, **options) for name in names]
        yield "create"
        for part in parts * sizes.steps:
            part.step(arrays, pull=True)
        yield "step"
        for part in parts:
            part.commit()
        yield "commit"
    with weighpoint.connect("./store") as service:
        for name in names:
            service.open(name).get_state()
        yield "restart and read"


def torch_phases(sizes: Sizes) -> Iterator[str]:
    import torch

    import weighpoint.torch

    parameters = [torch.nn.Parameter(torch.ones(sizes.length)) for _ in range(sizes.tensors)]
    torch.optim.SGD(parameters[:1])  # the first optimizer imports much of PyTorch
    yield ""
    optimizer = weighpoint.torch.AdamW(parameters, service="./store", name="model")
    yield "create"
    for _ in range(sizes.steps):
        for parameter in parameters:
            parameter.grad = torch.ones_like(parameter)
        optimizer.step()
    yield "step"
    optimizer.load_state_dict(optimizer.state_dict())
    yield "state there and back"


def main() -> None:
    sizes = Sizes(**json.loads(sys.argv[1]))
    seconds, start = {}, 0.0
    for phase in (torch_phases if sizes.through_torch else plain_phases)(sizes):
        if phase:
            seconds[phase] = time.perf_counter() - start
        start = time.perf_counter()
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
