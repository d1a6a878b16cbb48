"""What a user supplies: a model, its data and its loss."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from torch import Tensor, nn
from torch.utils.data import default_collate

from ..._errors import Invalid
from ._seeds import Purpose, seed_all, seed_of


class Examples(Protocol):
    """A list, a `torch.utils.data.Dataset` with a length, or the like."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


class Outcome(NamedTuple):
    """Of one micro-batch."""

    loss: Tensor  # a mean
    weight: Tensor | float | None = None  # what it is a mean over; by default, the examples
    outputs: Any = None  # for the task's `metrics`


@dataclass
class Task:
    model: nn.Module
    train: Examples
    # Gets the model and a batch, and calls the model as any training loop would.
    loss: Callable[[Any, Any], Tensor | Outcome]
    validation: Examples | None = None
    collate: Callable[[list[Any]], Any] = default_collate
    # Gets the outcome of each micro-batch of an evaluation, in order, on the CPU.
    metrics: Callable[[list[Outcome]], Mapping[str, float]] | None = None
    # Whatever has a `save_pretrained` and belongs in the model's folder, such as a tokenizer.
    save_with: tuple[Any, ...] = ()
    shuffle: bool = True
    # For bucketing: an example's length, or those of its sides, of which the longer counts.
    length: Callable[[Any], int | tuple[int, ...]] | None = None

    def run(self, batch: Any) -> Outcome:
        result = self.loss(self.model, batch)
        outcome = result if isinstance(result, Outcome) else Outcome(result)
        if not isinstance(outcome.loss, Tensor):
            kind = type(outcome.loss).__name__
            raise Invalid(f"a task's loss must give a tensor or an Outcome of one, not a {kind}")
        return outcome


TaskFunction = Callable[..., Task]


def find_function(name: str) -> TaskFunction:
    """`name` is FILE.py:FUNCTION or MODULE:FUNCTION."""
    place, _, attribute = name.rpartition(":")
    module = _run_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
    function: TaskFunction | None = getattr(module, attribute, None)
    if not callable(function):
        raise Invalid(f"model.task: '{place}' has no function '{attribute}'")
    return function


def _run_file(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location("weighpoint_task", path)
    if not path.is_file() or not spec or not spec.loader:
        raise Invalid(f"model.task: there is no file '{path}'")
    sys.path.insert(0, str(path.resolve().parent))  # as for a script
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def build(function: TaskFunction, arguments: Mapping[str, Any], seed: int) -> Task:
    """The same task on every rank and at every call, with its model in fp32 on the CPU."""
    seed_all(seed_of(seed, Purpose.BUILD))
    task = function(**arguments)
    if not isinstance(task, Task):
        raise Invalid(f"the task's function must return a Task, not a {type(task).__name__}")
    for name, examples in (("train", task.train), ("validation", task.validation)):
        if examples is not None and not (hasattr(examples, "__len__") and len(examples)):
            raise Invalid(f"the task's `{name}` must have a length, and at least one example")
        if examples is not None and not hasattr(examples, "__getitem__"):
            kind = type(examples).__name__
            raise Invalid(f"the task's `{name}` must be a list or a Dataset, not a {kind}")
    prepare_model(task.model)
    return task


def prepare_model(model: nn.Module) -> None:
    for name, parameter in model.named_parameters():
        if isinstance(parameter, nn.UninitializedParameter):
            raise Invalid(f"parameter '{name}' is lazy: call the model once in the task's function")
        if parameter.is_complex() and parameter.requires_grad:
            raise Invalid(f"parameter '{name}' is complex; store it with torch.view_as_real")
    model.cpu().float()
    if not model.training:  # as `from_pretrained` leaves it
        model.train()


class Modes:
    """Switches a model between evaluation and training, in which some modules may not take part."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._modules = list(model.modules())
        self._resting = [module for module in self._modules if not module.training]

    @contextmanager
    def kept(self) -> Iterator[None]:
        """For a forward that ends at a cut, maybe between a part's `eval()` and its `train()`."""
        modes = [module.training for module in self._modules]
        yield
        for module, training in zip(self._modules, modes, strict=True):
            if module.training != training:
                module.training = training

    def set(self, training: bool) -> None:
        if self._model.training != training:
            self._model.train(training)
            for module in self._resting:
                module.training = False
