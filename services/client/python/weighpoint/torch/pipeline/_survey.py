"""Runs the whole model on a few examples, to learn its layers' order and what each one needs."""

import weakref
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.overrides import TorchFunctionMode

from ..._errors import Invalid, Unsupported
from ._attributes import Attributes
from ._buffers import Buffers
from ._costs import estimate
from ._data import Batches
from ._intercept import Function, Keywords, mark_layers, module_of, operation_name
from ._layers import choose_layers
from ._relay import Border, Handover, Relay, is_derivative, is_freezing
from ._side_effects import SideEffects
from ._task import Modes, Task
from ._trees import contents_of, map_tensors, tensors_in

SAMPLE_EXAMPLES = 2  # batch normalization needs more than one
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

    def __init__(self, surveyor: "_Surveyor", module: str) -> None:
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


class _Surveyor(Relay):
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


def _is_statistic(model: nn.Module, buffer: str) -> bool:
    return isinstance(model.get_submodule(buffer.rpartition(".")[0]), _NormBase)


class _Rehearsal:
    """Forwards that leave the buffers as they were, and what they show."""

    def __init__(self, task: Task) -> None:
        self._task, self._modes = task, Modes(task.model)
        self._buffers, self._attributes = Buffers(task.model), Attributes(task.model)

    def run(self, batch: Handover, training: bool, survey: Survey) -> Tensor:
        model, buffers, first = self._task.model, self._buffers, self._buffers.get()
        self._modes.set(training)
        with torch.no_grad(), buffers.replaced_by(buffers.copy()):
            effects = SideEffects(model, buffers)
            loss = _Surveyor(survey, model, batch, effects, self._attributes).run(self._task)
            if training:  # a first forward may well set up what it keeps
                effects.check()
            changed = buffers.differing_from(first)
        survey.changed_buffers |= {name for name in changed if not _is_statistic(model, name)}
        survey.leaking |= self._attributes.leaking()
        return loss

    def check_repeat(self, batch: Handover, loss: Tensor) -> None:
        """The last batch once more, as recomputation and a resume would compute it."""
        inherited = self._attributes.inherited()
        again = self.run(batch, True, Survey())
        self._attributes.check_repeat(inherited)
        if not torch.allclose(again, loss, rtol=1e-4, equal_nan=True):
            raise Unsupported(
                "the task gives another loss when a batch is repeated, so it keeps something "
                "between batches or has random numbers of its own; keep state in buffers, and "
                "draw from the global generators of PyTorch, NumPy or Python"
            )


def _look(task: Task, modules: Collection[str], seed: int) -> Survey:
    survey, rehearsal = Survey(), _Rehearsal(task)
    batches = Batches(task, SAMPLE_EXAMPLES, seed)
    unmark = mark_layers(task.model, modules)
    try:
        # Evaluation comes first, since training may leave out layers at random.
        held_out = batches.evaluation(0) if batches.held_out else batches.training(0, 0)
        rehearsal.run(Handover.begin(held_out, CPU), False, survey)
        batch = Handover.begin(batches.training(0, 0), CPU)
        loss = rehearsal.run(batch, True, survey)
        if not survey.leaking:  # or there will be another look
            rehearsal.check_repeat(batch, loss)
    finally:
        unmark()
    for layer in survey.layers:
        layer.tensors |= layer.owned - survey.changed_buffers
    return survey


def survey_of(task: Task, stages: int, cuts: Collection[str], seed: int) -> Survey:
    """Its layers include the `cuts`, and there are enough for the stages."""
    modules = dict(task.model.named_modules())
    for cut in cuts:
        if module_of(cut) not in modules or not cut:
            raise Invalid(f"pipeline.cuts: the model has no module '{cut}'")
    opened = {name for name in modules for cut in cuts if cut.startswith(f"{name}.")}
    while True:
        survey = _look(task, choose_layers(task.model, opened), seed)
        more = survey.leaking
        if not more and len(survey.layers) < stages:
            more = {name for name in survey.modules() if list(modules[name].children())}
            if not more:
                raise Invalid(
                    f"pipeline.stages is {stages}, but the model has only "
                    f"{len(survey.layers)} layers to share among them"
                )
        if not more:
            return survey
        opened |= more
