"""A handle on one component."""

import ctypes
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from . import _c
from ._calls import Owned, array, count, invoke, number, optional_count, positive, to_bytes, to_json
from ._errors import Invalid
from ._options import Commit, Declared, Predictor, Pull, to_commit, to_declared, to_prediction
from ._records import (
    CommitInfo,
    Description,
    State,
    StepResult,
    from_commit_info,
    take_descriptions,
    take_state,
    to_state,
)
from ._tensors import Buffer, Dtype, Layout, Shape, View, shapes_of, to_data, to_list

if TYPE_CHECKING:
    from ._service import Service

_TRUE_WEIGHTS = Pull()


class Component:
    """From Service.create or Service.open. Threads may share it.

    Tensors come in mappings by name: NumPy arrays, PyTorch tensors or Raw; or in a Buffer or
    Tensors. `timeout` is in seconds, and by default the connection's.
    """

    def __init__(self, service: "Service", name: str, handle: int) -> None:
        self.service = service
        self.name = name
        self._handle = Owned(handle, _c.component_free)
        self._known_layout = (0, Layout({}))

    def __repr__(self) -> str:
        return f"<weighpoint.Component {self.name!r} at version {self.version}>"

    def _position(self) -> _c.Position:
        position = _c.Position()
        _c.get_position(self._handle, position)
        return position

    def _layout(self) -> Layout:
        position = self._position()
        address, layout = self._known_layout
        if (present := ctypes.addressof(position.tensors.contents)) != address:
            layout = Layout(shapes_of(position.tensors, position.tensor_count))
            self._known_layout = present, layout
        return layout

    @property
    def version(self) -> int:
        """The latest that this handle has seen."""
        return int(self._position().version)

    @property
    def generation(self) -> int:
        return int(self._position().generation)

    @property
    def shapes(self) -> Mapping[str, Shape]:
        """The tensors, in order."""
        return MappingProxyType(self._layout().shapes)

    def describe(self, *, timeout: float | None = None) -> Description:
        return self.service.describe(self.name, timeout=timeout)

    def buffer(self, dtype: Dtype = "fp32", names: Iterable[str] | None = None) -> Buffer:
        """Zeros for all tensors or some, to hold gradients or weights that travel with no copy."""
        made = self._allocate(self._layout(), dtype, names)
        made.flat.fill(0)
        return made

    def _allocate(self, layout: Layout, dtype: Dtype, names: Iterable[str] | None) -> Buffer:
        return Buffer(
            self.service._handle, layout if names is None else layout.select(names), dtype
        )

    def _order(
        self, pull: Pull, layout: Layout, alive: list[object]
    ) -> tuple[Mapping[str, Any], _c.Weights]:
        if pull.out is not None and pull.names is not None:
            raise Invalid("out says which tensors to pull, so names cannot")
        if pull.stash not in (False, True):
            raise Invalid("stash is True or False here; from_stash pulls a stash again")
        room = self._allocate(layout, pull.dtype, pull.names) if pull.out is None else pull.out
        data = to_data(room, layout, pull.wire, alive, writable=True)
        return room, _c.Weights(
            data, to_prediction(pull), pull.stash, positive("lease", pull.lease)
        )

    def pull(
        self,
        ahead: int = 0,
        predict: Predictor = "msnag",
        stash: bool = False,
        *,
        nag: bool = False,
        lease: float | None = None,
        dtype: Dtype = "fp32",
        wire: Dtype | None = None,
        names: Iterable[str] | None = None,
        out: Mapping[str, Any] | None = None,
        version: int | None = None,
        at_least: int | None = None,
        from_stash: int | None = None,
        ignore_pending: bool = False,
        timeout: float | None = None,
    ) -> View:
        """The weights, true or predicted `ahead` steps. They are the caller's, and never change.

        With `stash` the service keeps them, for a step's gap, until that step, release() or the end
        of the `lease`. They go to `out` if it is given, and else to new arrays of `dtype`.
        `version` waits for exactly that one or finds its declared stash, `at_least` waits for it or
        a later one, and `from_stash` sends a stash again.
        """
        sources = {_c.VERSION: version, _c.AT_LEAST: at_least, _c.STASH: from_stash}
        chosen = [item for item in sources.items() if item[1] is not None] or [(_c.PRESENT, 0)]
        if len(chosen) > 1:
            raise Invalid("give only one of version, at_least and from_stash")
        source, value = chosen[0]
        options = _c.PullOptions(source, count("a version or stash", value), ignore_pending)
        wanted = Pull(
            ahead=ahead,
            predict=predict,
            nag=nag,
            stash=stash,
            lease=lease,
            dtype=dtype,
            wire=wire,
            names=names,
            out=out,
        )
        alive: list[object] = []
        room, weights = self._order(wanted, self._layout(), alive)
        invoke(_c.pull, self._handle, weights, options, timeout=timeout)
        return View(room, weights.version, weights.stash or None)

    def push(
        self,
        gradients: Mapping[str, Any],
        *,
        wire: Dtype | None = None,
        step: int | None = None,
        timeout: float | None = None,
    ) -> None:
        """Adds gradients to the next step, or to a later one within the component's window."""
        alive: list[object] = []
        data = to_data(gradients, self._layout(), wire, alive)
        invoke(_c.push, self._handle, data, count("step", step or 0), timeout=timeout)

    def measure(self, *, expected_pushes: int | None = None, timeout: float | None = None) -> float:
        """The squared norm of the sum of the next step's pushes."""
        result = ctypes.c_double()
        expected = count("expected_pushes", expected_pushes or 0)
        invoke(_c.measure, self._handle, expected, result, timeout=timeout)
        return result.value

    def step(
        self,
        gradients: Mapping[str, Any] | None = None,
        stash: int | tuple[int, Declared] | None = None,
        *,
        keep_stash: bool = False,
        pull: Pull | bool = False,
        wire: Dtype | None = None,
        divisor: float | None = None,
        rates: Sequence[float] | None = None,
        optimizer: Mapping[str, Any] | None = None,
        total_squared_norm: float | None = None,
        expected_pushes: int | None = None,
        step: int | None = None,
        based_on: int | None = None,
        declare: Sequence[Declared] = (),
        commit: Commit | bool = False,
        timeout: float | None = None,
    ) -> StepResult:
        """Pushes `gradients`, if any, and applies the step.

        `stash` holds the weights that they were computed on, and is released unless `keep_stash`;
        a declared one is (version, Declared). With `pull` the result has the new `weights`.
        `rates` has one for each group, and `optimizer` changes its options from this step on.
        """
        layout = self._layout()
        alive: list[object] = []
        options = _c.StepOptions()
        if step or expected_pushes:
            options.step = count("step", step or 0)
            options.expected_pushes = count("expected_pushes", expected_pushes or 0)
        if divisor is not None:
            options.divisor = positive("divisor", divisor)
        if optimizer is not None:
            options.optimizer = to_json("optimizer", optimizer)
        if commit:
            options.commit = to_commit(commit)
        if based_on is not None:
            options.based_on = optional_count("based_on", based_on)
        if gradients is not None:
            options.gradient = ctypes.pointer(to_data(gradients, layout, wire, alive))
        if pull:
            room, weights = self._order(_TRUE_WEIGHTS if pull is True else pull, layout, alive)
            options.weights = ctypes.pointer(weights)
        if rates is not None:
            options.rates = array(ctypes.c_double, [number("lr", each) for each in rates])
            options.rate_count = len(rates)
        if total_squared_norm is not None:
            total = ctypes.c_double(number("total_squared_norm", total_squared_norm))
            options.total_squared_norm = ctypes.pointer(total)
        if isinstance(stash, tuple):
            options.declared_version = count("a stash's version", stash[0])
            options.declared_stash = to_declared([stash[1]])
        elif stash is not None:
            options.stash, options.keep_stash = count("stash", stash), keep_stash
        if declare:
            options.declared, options.declared_count = to_declared(declare), len(declare)
        done = _c.StepResult()
        invoke(_c.step, self._handle, options, done, timeout=timeout)
        view = View(room, weights.version, weights.stash or None) if pull else None
        return StepResult(
            done.version,
            done.grad_norm,
            done.gap,
            done.skipped,
            done.skipped_steps,
            done.rate,
            view,
        )

    def settle(self, *, timeout: float | None = None) -> bool:
        """Whether the last push or step was cut off and yet counted. If not, it never will."""
        counted = ctypes.c_bool()
        invoke(_c.settle, self._handle, counted, timeout=timeout)
        return counted.value

    def refresh(self, *, timeout: float | None = None) -> None:
        """Takes the component as it is now, and drops this contributor's pushes to open steps."""
        invoke(_c.refresh, self._handle, timeout=timeout)

    def release(
        self, *stashes: int | None, commits: Iterable[int] = (), timeout: float | None = None
    ) -> None:
        """Drops stashes, and kept commits by their tags."""
        ids = array(ctypes.c_uint64, [count("stash", each or 0) for each in stashes])
        tags = array(ctypes.c_uint64, [count("tag", each) for each in commits])
        invoke(_c.release, self._handle, ids, len(ids), tags, len(tags), timeout=timeout)

    def commit(
        self,
        tag: int | None = None,
        *,
        metadata: bytes = b"",
        keep: bool = False,
        timeout: float | None = None,
    ) -> CommitInfo:
        """Makes the present version durable, until the next commit unless it is to `keep`."""
        info = _c.CommitInfo()
        options = to_commit(Commit(tag=tag, metadata=metadata, keep=keep))
        invoke(_c.commit, self._handle, options, info, timeout=timeout)
        info.metadata = options.contents.metadata
        return from_commit_info(info)

    def rewind(self, tag: int | None = None, *, timeout: float | None = None) -> Description:
        """Goes back to a commit: by default the newest that was asked for, else the newest."""
        described = invoke(_c.rewind, self._handle, optional_count("tag", tag), timeout=timeout)
        return take_descriptions(described)[0]

    def get_state(self, *, describe_only: bool = False, timeout: float | None = None) -> State:
        """Weights, moments and counters. With `describe_only` each array is None."""
        return take_state(invoke(_c.get_state, self._handle, describe_only, timeout=timeout))

    def set_state(
        self, state: State, *, commit: Commit | bool = False, timeout: float | None = None
    ) -> None:
        """Replaces settings, tensors and state. Other handles must then refresh()."""
        alive: list[object] = []
        given = to_state(state, alive)
        invoke(_c.set_state, self._handle, given, to_commit(commit), timeout=timeout)

    def store(
        self,
        tensors: Mapping[str, Any],
        *,
        metadata: bytes = b"",
        version: int | None = None,
        commit: Commit | bool = False,
        timeout: float | None = None,
    ) -> None:
        """Hands in the next version of a component with `client_steps`. Its tensors may change."""
        alive: list[object] = []
        listed = to_list(tensors, alive)
        rest = to_bytes(metadata), optional_count("version", version), to_commit(commit)
        invoke(_c.store, self._handle, listed, len(listed), *rest, timeout=timeout)
