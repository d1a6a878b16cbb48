"""The state of the process's random generators."""

import random
from collections.abc import Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from ._records import Record, map_leaves

_DEPTH, _WIDTH = 12, 256  # of a search; a longer container holds examples
_GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)


def is_generator(value: object) -> bool:
    """Whether it is one that has a state."""
    return isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom)


def _search(holder: Any, seen: set[int], depth: int) -> Iterator[Any]:
    if id(holder) in seen or not depth or isinstance(holder, type | ModuleType | FunctionType):
        return
    seen.add(id(holder))
    if is_generator(holder):
        yield holder
        return
    parts = holder if isinstance(holder, dict | list | tuple) else getattr(holder, "__dict__", ())
    if len(parts) <= _WIDTH:
        for part in parts.values() if isinstance(parts, dict) else parts:
            yield from _search(part, seen, depth - 1)


def generators_in(holders: list[Any]) -> list[Any]:
    """Those among them, or in their attributes."""
    return list(_search(holders, set(), _DEPTH))


def _from_numpy(leaf: Any) -> Any:
    return torch.from_numpy(leaf.copy()) if isinstance(leaf, np.ndarray) else leaf


def _to_numpy(leaf: Any) -> Any:
    return leaf.numpy() if isinstance(leaf, torch.Tensor) else leaf


def state_of(generator: Any) -> Any:
    """Of one of Python's, NumPy's or PyTorch's, or of the first two's modules."""
    if generator is random or isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return map_leaves(generator.bit_generator.state, _from_numpy)
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return map_leaves(generator.get_state(legacy=False), _from_numpy)
    return generator.get_state()


def set_state(generator: Any, state: Any) -> None:
    if generator is random or isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = map_leaves(state, _to_numpy)
    elif generator is np.random or isinstance(generator, np.random.RandomState):
        generator.set_state(map_leaves(state, _to_numpy))
    else:
        generator.set_state(state)


def capture(generators: Sequence[Any]) -> Record:
    """Of PyTorch, CUDA, NumPy and Python, and of further `generators`."""
    return {
        "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],  # type: ignore[no-untyped-call]
        "host": list(map(state_of, (torch.default_generator, np.random, random, *generators))),
    }


def restore(state: Record, generators: Sequence[Any]) -> None:
    if state["cuda"]:
        torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])
    everything = torch.default_generator, np.random, random, *generators
    for generator, saved in zip(everything, state["host"], strict=True):
        set_state(generator, saved)
