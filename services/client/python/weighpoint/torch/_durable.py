"""Any PyTorch optimizer, stepped here, with its state and the weights kept on a service."""

from collections.abc import Callable
from typing import Any

import torch

from .._errors import Invalid
from .._options import Durability
from .._records import Description
from .._service import Service
from ._connection import Location
from ._optimizer import Optimizer
from ._packing import join, split
from ._parameters import Named, all_parameters, check_shapes
from ._records import check_storable, decode, snapshot


def _forward(name: str) -> Any:
    """A property that is the wrapped optimizer's attribute."""
    return property(
        lambda self: getattr(self.optimizer, name),
        lambda self, value: setattr(self.optimizer, name, value),
    )


class Durable(Optimizer):
    """Wraps `optimizer`, and has its groups, state and hooks. Call step() on the wrapper."""

    param_groups = _forward("param_groups")
    state = _forward("state")
    defaults = _forward("defaults")

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        *,
        service: Location,
        name: str,
        resume: bool = False,
        durability: Durability = "commit",
        commit_seconds: float | None = 300,
        distributed: bool = True,
    ) -> None:
        if not isinstance(optimizer, torch.optim.Optimizer) or isinstance(optimizer, Optimizer):
            raise Invalid(f"Durable wraps a plain torch.optim.Optimizer, not {type(optimizer)}")
        self.optimizer = optimizer
        check_storable("the optimizer", snapshot(optimizer.state_dict()["param_groups"]))
        self._start(service, name, resume, durability, commit_seconds, distributed)

    def __getattr__(self, name: str) -> Any:
        if name == "optimizer" or name == "_step_supports_amp_scaling":
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.optimizer.zero_grad(set_to_none)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.optimizer.add_param_group(param_group)
        self._buffers.follow(all_parameters(self.param_groups))

    def state_dict(self) -> dict[str, Any]:
        if self._reference is None:
            return self.optimizer.state_dict()
        return self._with_reference(self.optimizer.state_dict())

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._follow_reference(state_dict):
            state_dict = {**state_dict, "state": self.optimizer.state_dict()["state"]}
        self.optimizer.load_state_dict(state_dict)

    def _contents(self) -> tuple[Named, bytes]:
        weights = all_parameters(self.param_groups)
        kind = type(self.optimizer).__name__
        tree = {"weights": weights, "kind": kind, "optimizer": self.optimizer.state_dict()}
        return split(tree, list(weights))

    def _create(self, service: Service, **settings: Any) -> None:
        tensors, rest = self._contents()
        service.create(self.name, tensors, client_steps=True, metadata=rest, **settings)

    def _check_stored(self, described: Description) -> None:
        stored = decode(described.settings.metadata) if described.settings.client_steps else {}
        if stored.get("kind") != (kind := type(self.optimizer).__name__):
            raise Invalid(f"component {self.name!r} is not that of a wrapped {kind}")
        shapes = {name: tuple(blank.shape) for name, blank in stored["weights"].items()}
        parameters = all_parameters(self.param_groups)
        check_shapes(parameters, shapes, self.name)
        if missing := shapes.keys() - parameters.keys():
            raise Invalid(f"the optimizer lacks parameter {min(missing)!r}: add its group first")

    def _load(self, tag: int | None) -> None:
        if tag is None and self._resumed is None:
            return
        state = self.component.get_state()
        stored = join(state.weights, state.settings.metadata)
        self.optimizer.load_state_dict(stored["optimizer"])
        with torch.no_grad():
            for name, parameter in all_parameters(self.param_groups).items():
                parameter.copy_(stored["weights"].get(name, parameter))

    def _store(self, version: int) -> None:
        def store() -> None:
            tensors, rest = self._contents()
            self.component.store(tensors, metadata=rest, version=version)

        self._change(store)

    def _save(self, tag: int) -> None:
        self._store(self.steps)

    def _step(self, closure: Callable[[], Any] | None) -> Any:
        self._is_cut_off = True
        loss = self.optimizer.step(closure) if closure else self.optimizer.step()
        if self._durability == "step" and not self._loop:
            self._store(self.steps + 1)
        return loss
