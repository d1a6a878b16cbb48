"""One stage's share of a forward.

Every stage calls the task's own code from its start. The first computes up to its cut, and logs the
result of each event. The next replays that log, which costs no arithmetic and takes Python down the
same branches, and computes from where it ends. So each operation runs once, on one stage, and the
model is neither traced nor rewritten.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ..._errors import Invalid, Unsupported
from . import _seeds
from ._data import Batch
from ._intercept import Function, Keywords, Listener
from ._parcels import Parcel
from ._task import Outcome, Task
from ._trees import constant, decode, encode, tensors_in
from ._values import Absent, Values, name_key, result_key

BATCH = "the batch"


@dataclass(frozen=True)
class Border:
    """Where a stage ends."""

    later_layers: Collection[str] = ()
    spent_keys: Collection[int] = ()  # of tensors that no later stage needs


@dataclass
class Handover:
    """A forward, as far as it has come."""

    # Of each event: its name and, if it has tensors, its result and its own generators' states.
    log: list[Any]
    tensors: dict[int, Tensor]  # by number
    seed: int
    examples: int
    generators: list[Tensor]
    needs_gradient: list[int] = field(default_factory=list)
    on_host: list[int] = field(default_factory=list)  # though the stage has a GPU
    overlapping: list[int] = field(default_factory=list)  # they shared memory with another

    @staticmethod
    def begin(batch: Batch, device: torch.device) -> "Handover":
        tensors: dict[int, Tensor] = {}

        def describe(tensor: Tensor) -> Any:
            number = len(tensors)
            tensors[number] = tensor
            key = result_key(name_key(BATCH), number) if tensor.is_floating_point() else None
            return number, key, str(tensor.dtype), tensor.shape

        log = [[BATCH, encode(batch.content, describe)]]
        return Handover(log, tensors, batch.seed, batch.examples, _seeds.get_states(device))

    def pack(self) -> Parcel:
        notes = vars(self) | {"tensors": list(self.tensors), "generators": None}
        return Parcel(notes, [*self.tensors.values(), *self.generators])

    @staticmethod
    def unpack(parcel: Parcel) -> "Handover":
        numbers = parcel.notes["tensors"]
        tensors = dict(zip(numbers, parcel.tensors, strict=False))
        generators = [each.cpu() for each in parcel.tensors[len(numbers) :]]
        rest = {"tensors": tensors, "generators": generators}
        return Handover(**parcel.notes | rest)


def is_freezing(name: str, args: Any) -> bool:
    """Reads or sets whether a parameter is trained."""
    return name in ("requires_grad", "requires_grad_") and isinstance(args[0], nn.Parameter)


def is_derivative(name: str, args: Any) -> bool:
    """`torch.autograd.grad`, and not a tensor's attribute of that name."""
    return name == "grad" and len(args) > 1


class _BorderReached(BaseException):
    """Not an Exception, which the model might catch."""


class Relay(Listener):
    def __init__(self, given: Handover, border: Border, device: torch.device) -> None:
        super().__init__()
        self._given, self._border, self._device = given, border, device
        self._log = list(given.log)
        self._events = 0
        self._values = Values()
        self._first_own = 0  # the number of the first value that this stage makes
        self._handed: Handover | None = None
        self._is_behind = len(given.log) > 1  # until it comes to the cut
        self._was_trainable: dict[Tensor, bool] = {}
        # Backward leaves the gradients for the stage before in these.
        self.leaves = {
            number: given.tensors[number].detach().requires_grad_()
            for number in given.needs_gradient
        }
        # Copies, because a layer may work in place.
        self._replayed = {
            number: tensor.to("cpu" if number in given.on_host else device, copy=True)
            for number, tensor in (given.tensors | self.leaves).items()
        }
        self._versions = [
            (tensor, tensor._version)
            for number, tensor in self._replayed.items()
            if number in given.overlapping
        ]

    def finish(self, task: Task) -> Outcome:
        """For the last stage."""
        self._restore_generators()
        _seeds.seed_python(self._given.seed + 1)
        batch = self._replay(BATCH, None, (), {})
        with self.listening():
            outcome = task.run(batch)
        self._check_overlaps()
        return outcome

    def advance(self, task: Task) -> Handover:
        """For the others."""
        try:
            outcome = self.finish(task)
        except _BorderReached:
            for parameter, was_trainable in self._was_trainable.items():
                parameter.requires_grad_(was_trainable)  # the code that thaws it may come later
            assert self._handed
            return self._handed
        return self._hand_over(tensors_in(outcome))  # the model has left out all later layers

    def operation(self, name: str, function: Function, args: Any, kwargs: Keywords) -> Any:
        if is_freezing(name, args):  # each stage has its own flags
            self._was_trainable.setdefault(args[0], args[0].requires_grad)
            return function(*args, **kwargs)
        if self._events < len(self._given.log):
            if name == "BackwardHookFunction":
                raise Unsupported(
                    "a module's full backward hook works only inside a layer, or after the last "
                    "stage's first; use Tensor.register_hook or an autograd.Function"
                )
            return self._replay(name, function, args, kwargs)
        self._check_autograd(name, args)
        inputs = tensors_in((args, kwargs))
        key = self._values.operation_key(name, inputs)
        result = function(*args, **kwargs)
        if name == "grad_fn":
            # To later stages it has no history, so a checkpoint that spans the cut ends there.
            self._log.append([name, None])
        elif inputs or tensors_in(result):
            self._record(name, key, result, args, kwargs)
        else:
            self._log.append([name])  # such as no_grad, which every stage must do for itself
        return result

    def layer(self, name: str, function: Function, args: Any, kwargs: Keywords) -> Any:
        if self._is_behind and self._events == len(self._given.log):
            self._is_behind = False
            self._restore_generators()  # again, as the replayed code may have seeded them
        if self._events < len(self._given.log):
            result = self._replay(name, function, args, kwargs)
        elif name in self._border.later_layers:
            self._check_overlaps()
            self._handed = self._hand_over(tensors_in((args, kwargs)))
            raise _BorderReached
        else:
            result = function(*args, **kwargs)
            self._record(name, name_key(name), result, args, kwargs)
        # Code between layers must draw the same numbers whether or not a layer drew some.
        _seeds.seed_python(self._given.seed + name_key(name))
        return result

    def _restore_generators(self) -> None:
        _seeds.set_states(self._given.generators, self._device, self._given.seed)

    def _record(self, name: str, key: int | None, result: Any, args: Any, kwargs: Keywords) -> None:
        positions: Iterator[int] = itertools.count()

        def describe(tensor: Tensor) -> Any:
            own = result_key(key, next(positions))
            return self._values.add(tensor, own).number, own, str(tensor.dtype), tensor.shape

        arguments = (*args, *kwargs.values())
        states = [each.get_state().tolist() for each in _generators_in(arguments)]
        self._log.append([name, encode(result, describe, arguments), *states])

    def _replay(self, name: str, function: Any, args: Any, kwargs: Keywords) -> Any:
        logged, *code = self._log[self._events]
        if logged != name:
            raise Unsupported(
                f"this stage comes to '{name}' where an earlier one came to '{logged}': the "
                "model's path depends on something besides the batch, tensors and the seed"
            )
        self._events += 1

        def make(description: Any) -> Tensor:
            number, key, dtype, shape = description
            if number not in self._replayed:
                origin = f"a result of '{name}'"
                self._replayed[number] = Absent(origin, shape, constant(dtype), self._device)
            self._values.add(self._replayed[number], key, number)
            return self._replayed[number]

        arguments = (*args, *kwargs.values())
        result = (
            decode(code[0], make, self._device, arguments) if code else function(*args, **kwargs)
        )
        for generator, state in zip(_generators_in(arguments), code[1:], strict=False):
            generator.set_state(torch.tensor(state, dtype=torch.uint8))
        if self._events == len(self._given.log):
            self._replayed = {}  # what the model has let go of need not travel on
            self._first_own = self._values.count
        return result

    def _hand_over(self, wanted: list[Tensor]) -> Handover:
        spent = self._border.spent_keys
        tensors = {
            value.number: tensor
            for value, tensor in self._values.alive()
            if not isinstance(tensor, Absent)
            and (
                not value.keys
                or not all(key in spent for key in value.keys)
                or any(tensor is each for each in wanted)
            )
        }
        on_gpu = self._device.type != "cpu"
        return Handover(
            list(self._log),  # leaving a block such as no_grad will log more
            tensors,
            self._given.seed,
            self._given.examples,
            _seeds.get_states(self._device),
            needs_gradient=[number for number, each in tensors.items() if each.requires_grad],
            on_host=[number for number, each in tensors.items() if on_gpu and each.is_cpu],
            overlapping=[*_overlapping(tensors), *self._given.overlapping],
        )

    def _check_autograd(self, name: str, args: Any) -> None:
        if name == "backward":
            raise Invalid("a task's loss must not call backward; the pipeline does that")
        if self.leaves and (name == "register_hook" or is_derivative(name, args)):
            values = map(self._values.find, tensors_in(args[1] if name == "grad" else args[0]))
            if not all(value and value.number >= self._first_own for value in values):
                raise Unsupported(
                    f"'{name}' needs a tensor's whole gradient, which is not known across a cut; "
                    "choose pipeline.cuts that keep the two together, or pipeline.stages=1"
                )

    def _check_overlaps(self) -> None:
        if any(tensor._version != version for tensor, version in self._versions):
            raise Unsupported(
                "two tensors that share memory cross a cut, and one is then changed in place; "
                "choose other pipeline.cuts"
            )


def _generators_in(arguments: tuple[Any, ...]) -> list[torch.Generator]:
    return [each for each in arguments if type(each) is torch.Generator]


def _overlapping(tensors: dict[int, Tensor]) -> list[int]:
    places = {
        number: tensor.untyped_storage().data_ptr()
        for number, tensor in tensors.items()
        if tensor.layout is torch.strided and tensor.numel()
    }
    users = Counter(places.values())
    return [number for number, place in places.items() if users[place] > 1]
