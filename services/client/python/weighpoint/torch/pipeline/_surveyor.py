"""One forward of the whole model, which notes its layers' order and what each one needs."""

import weakref
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ._attributes import Attributes
from ._costs import estimate
from ._intercept import Function, Keywords, module_of, operation_name
from ._relay import Border, Handover, Relay, is_derivative, is_freezing
from ._side_effects import SideEffects
from ._task import Task
from ._trees import contents_of, map_tensors, tensors_in

CPU = torch.device("cpu")

# These read no values.
_QUERIES = {"shape", "size", "dim", "ndim", "numel", "__len__", "dtype", "device", "layout"}
_QUERIES |= {"is_floating_point", "is_complex", "is_cpu", "is_cuda", "is_meta"}


@dataclass
class Layer:
    """A call of a module, and what follows up to the next layer. A stage can begin at any."""

    name: str
    cost: int = 0  # an estimate, in multiplications, that is the same on every machine
    tensors: set[str] = field(default_factory=set)  # the parameters and buffers that it uses
    owned: set[str] = field(default_factory=set)  # its module's, which other batches may use
    keys: set[int] = field(default_factory=set)  # of the values that it makes or uses


@dataclass
class Survey:
    layers: list[Layer] = field(default_factory=list)
    output_matrix: str | None = None  # the last matrix that the model uses
    changed_buffers: set[str] = field(default_factory=set)  # by training, which also reads them
    leaking: set[str] = field(default_factory=set)  # modules whose results are not all they give

    def modules(self) -> set[str]:
        return {module_of(layer.name) for layer in self.layers if layer.name}


class _Inside(TorchFunctionMode):
    """Sees the operations in a layer."""

    def __init__(self, surveyor: "Surveyor", module: str) -> None:
        super().__init__()
        self._surveyor, self._module = surveyor, module

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._surveyor.observe(operation_name(func), func, args, kwargs or {}, self._module)


def _no_derivative(_: Any, inputs: Any, **__: Any) -> tuple[Tensor, ...]:
    """Stands for `torch.autograd.grad`, as the survey builds no graph."""
    return tuple(map(torch.zeros_like, tensors_in(inputs)))


def _precedes(layer: str, other: str) -> bool:
    """In one list of modules, such as experts, of which each forward may call others."""
    (parent, _, index), (others_parent, _, others) = layer.rpartition("."), other.rpartition(".")
    in_one_list = parent == others_parent and index.isdecimal() and others.isdecimal()
    return in_one_list and int(index) < int(others)


class Surveyor(Relay):
    """A stage that has all layers, and adds what it sees to a survey."""

    def __init__(
        self,
        survey: Survey,
        model: nn.Module,
        batch: Handover,
        effects: SideEffects,
        attributes: Attributes,
    ) -> None:
        super().__init__(batch, Border(), CPU)
        self._survey, self._model, self._effects = survey, model, effects
        self._attributes = attributes
        named = (*model.named_parameters(), *model.named_buffers())
        self._names = {id(tensor): (name, tensor) for name, tensor in named}
        self._births: dict[int, tuple[weakref.ref[Tensor], str, Layer]] = {}
        self._start = self._current = Layer("")  # what comes before the first layer

    def run(self, task: Task) -> Tensor:
        """Gives the loss."""
        with self._attributes.forward():
            outcome = self.finish(task)
        self._use(tensors_in(outcome), None)
        self._current.tensors |= self._effects.assigned_buffers()
        if not self._survey.layers:
            self._survey.layers.append(self._start)
        elif self._survey.layers[0] is not self._start:
            first = self._survey.layers[0]
            first.cost += self._start.cost
            first.tensors |= self._start.tensors
            first.keys |= self._start.keys
        return outcome.loss

    def operation(self, name: str, function: Function, args: Any, kwargs: Keywords) -> Any:
        def observed(*args: Any, **kwargs: Any) -> Any:
            run = _no_derivative if is_derivative(name, args) else function
            return self.observe(name, run, args, kwargs, None)

        if is_freezing(name, args):
            return function(*args, **kwargs)
        result = super().operation(name, observed, args, kwargs)
        self._use(tensors_in(result), None)
        return result

    def layer(self, name: str, function: Function, args: Any, kwargs: Keywords) -> Any:
        self._enter(name)
        module = module_of(name)
        given = contents_of((args, kwargs))
        self._use(tensors_in((args, kwargs)), None)

        def observed(*args: Any, **kwargs: Any) -> Any:
            with self._attributes.layer(module), _Inside(self, module):
                result = function(*args, **kwargs)
            return self._as_replayed(result, (*args, *kwargs.values()))

        result = super().layer(name, observed, args, kwargs)
        if given != contents_of((args, kwargs)):
            self._survey.leaking.add(module)
        self._use(tensors_in(result), None)
        return result

    def observe(
        self, name: str, function: Function, args: Any, kwargs: Keywords, module: str | None
    ) -> Any:
        if name in _QUERIES or is_freezing(name, args):
            return function(*args, **kwargs)
        inputs = tensors_in((args, kwargs))
        with self._effects.operation_on(inputs):
            result = function(*args, **kwargs)
        outputs = tensors_in(result)
        self._use(inputs, module)
        self._current.cost += estimate(name, inputs, outputs)
        for tensor in outputs:
            if module and not any(tensor is each for each in inputs):
                self._births[id(tensor)] = (weakref.ref(tensor), module, self._current)
        return result

    def _enter(self, name: str) -> None:
        self._current.tensors |= self._effects.assigned_buffers()
        layers = self._survey.layers
        known = next((layer for layer in layers if layer.name == name), None)
        if known is None:
            known = Layer(name)
            position = 0 if self._current is self._start else layers.index(self._current) + 1
            while position < len(layers) and _precedes(layers[position].name, name):
                position += 1
            layers.insert(position, known)
            module = self._model.get_submodule(module_of(name))
            owned = (id(tensor) for tensor in (*module.parameters(), *module.buffers()))
            known.owned = {self._names[each][0] for each in owned if each in self._names}
        self._current = known

    def _birth(self, tensor: Tensor) -> tuple[str, Layer] | None:
        birth = self._births.get(id(tensor))
        return birth[1:] if birth and birth[0]() is tensor else None

    def _as_replayed(self, result: Any, arguments: tuple[Any, ...]) -> Any:
        """With other objects for its new tensors, so that a use of one that it kept will show."""
        return map_tensors(
            result, lambda each: each.detach() if self._birth(each) else each, arguments
        )

    def _use(self, tensors: list[Tensor], module: str | None) -> None:
        for tensor in tensors:
            if value := self._values.find(tensor):
                self._current.keys.update(value.keys)
            if id(tensor) in self._names:
                name = self._names[id(tensor)][0]
                self._current.tensors.add(name)
                if isinstance(tensor, nn.Parameter) and tensor.dim() == 2:
                    self._survey.output_matrix = name
            birth = self._birth(tensor)
            if birth and (module is None or birth[1] is not self._current):
                self._survey.leaking.add(birth[0])
