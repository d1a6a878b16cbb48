"""Random numbers that follow from the job's seed and a micro-batch's place alone."""

import hashlib
import random
from enum import IntEnum

import numpy as np
import torch
from numpy.typing import NDArray


class Purpose(IntEnum):
    BUILD = 0
    ORDER = 1
    TRAIN = 2
    EVALUATE = 3
    BUCKETS = 4


def seed_of(*numbers: int) -> int:
    text = " ".join(str(int(number)) for number in numbers)
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7], "little")


def shuffled(count: int, *numbers: int) -> NDArray[np.int64]:
    """NumPy promises never to change RandomState's numbers."""
    return np.random.RandomState(seed_of(*numbers) % 2**32).permutation(count)


def seed_python(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)


def seed_all(seed: int) -> None:
    seed_python(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.manual_seed(seed)


def get_states(device: torch.device) -> list[torch.Tensor]:
    """Of PyTorch's generators, which go from stage to stage with a micro-batch."""
    states = [torch.get_rng_state()]
    return [*states, torch.cuda.get_rng_state(device)] if device.type == "cuda" else states


def set_states(states: list[torch.Tensor], device: torch.device, seed: int) -> None:
    torch.set_rng_state(states[0].clone())  # it cannot read a view that has an offset
    if device.type == "cuda" and len(states) > 1:
        torch.cuda.set_rng_state(states[1].clone(), device)
    elif device.type == "cuda":
        torch.cuda.manual_seed(seed)
