"""The state of the process's random generators."""

import random
from collections.abc import Sequence

import numpy as np
import torch

from ._records import Record


def capture(generators: Sequence[torch.Generator]) -> Record:
    """Of PyTorch, CUDA, NumPy and Python, and of further `generators`."""
    kind, key, *rest = np.random.get_state()
    return {
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],  # type: ignore[no-untyped-call]
        "numpy": (kind, torch.from_numpy(np.asarray(key, np.int64)), *rest),
        "python": random.getstate(),
        "generators": [each.get_state() for each in generators],
    }


def restore(state: Record, generators: Sequence[torch.Generator]) -> None:
    torch.set_rng_state(state["torch"])
    torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])
    kind, key, *rest = state["numpy"]
    np.random.set_state((kind, key.numpy().astype(np.uint32), *rest))
    random.setstate(state["python"])
    for generator, saved in zip(generators, state["generators"], strict=True):
        generator.set_state(saved)
