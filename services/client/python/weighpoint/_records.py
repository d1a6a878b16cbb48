"""What calls answer. weighpoint.h says more of each field."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import _c, _tables
from ._calls import Owned, array, count, from_bytes, number, text
from ._errors import Invalid
from ._options import Settings, from_settings, to_settings
from ._tensors import Shape, View, from_run, shapes_of, to_list, to_tensors


@dataclass(slots=True)
class StepResult:
    version: int
    grad_norm: float
    gap: float
    skipped: bool
    skipped_steps: int
    rate: float
    weights: View | None  # if the step was asked for them


@dataclass(frozen=True)
class CommitInfo:
    tag: int
    version: int
    keep: bool
    automatic: bool
    unix_seconds: int
    metadata: bytes


@dataclass(frozen=True)
class Description:
    """Service.list leaves out the shapes and the commits' metadata."""

    name: str
    settings: Settings
    shapes: dict[str, Shape] = field(repr=False)
    tensor_count: int
    elements: int
    version: int
    generation: int
    skipped_steps: int
    durable_version: int
    state_bytes: int
    stash_count: int
    stash_bytes: int
    commits: list[CommitInfo]
    commit_error: str | None


@dataclass(slots=True)
class Counters:
    """What a tensor's optimizer remembers besides arrays."""

    steps: int = 0
    stepped_last: bool = False
    last_rate: float = 0
    highest_rate: float = 0
    scalars: tuple[float, ...] = (0, 0)  # [0] is NAdam's "mu_product" and Adafactor's "RMS"


@dataclass(kw_only=True)
class State:
    """One version's whole state. Moments and counters that set_state does not get are zeros."""

    settings: Settings
    weights: Mapping[str, Any]
    moments: dict[str, dict[str, Any]] = field(default_factory=dict)  # by tensor, then "exp_avg"
    counters: dict[str, Counters] = field(default_factory=dict)
    version: int = 0
    skipped_steps: int = 0


def from_commit_info(info: _c.CommitInfo) -> CommitInfo:
    metadata = from_bytes(info.metadata)
    return CommitInfo(
        info.tag, info.version, info.keep, info.automatic, info.unix_seconds, metadata
    )


def _from_description(given: _c.Description) -> Description:
    return Description(
        name=given.name.decode(),
        settings=from_settings(given.settings),
        shapes=shapes_of(given.tensors, given.tensor_count) if given.tensors else {},
        tensor_count=given.tensor_count,
        elements=given.elements,
        version=given.version,
        generation=given.generation,
        skipped_steps=given.skipped_steps,
        durable_version=given.durable_version,
        state_bytes=given.state_bytes,
        stash_count=given.stash_count,
        stash_bytes=given.stash_bytes,
        commits=[from_commit_info(each) for each in given.commits[: given.commit_count]],
        commit_error=given.commit_error.decode(errors="replace") or None,
    )


def take_descriptions(first: Any) -> list[Description]:
    """Reads and frees a list of wp_description."""
    owner = Owned(first, _c.description_free)
    found, each = [], owner.value
    while each:
        found.append(_from_description(each.contents))
        each = each.contents.next
    return found


def take_state(pointer: Any) -> State:
    """The arrays keep the wp_state alive. Where it has no data, they are None."""
    owner = Owned(pointer, _c.state_free)
    given = pointer.contents

    rows = _tables.read_rows(given.weights, given.tensor_count, _tables.TENSOR)
    weights = dict(zip(_tables.read_texts(rows["name"]), from_run(rows, owner), strict=True))
    moments: dict[str, dict[str, Any]] = {name: {} for name in weights}
    rows = _tables.read_rows(given.moments, given.moment_count, _tables.MOMENT)
    tensors, names = _tables.read_texts(rows["tensor"]), _tables.read_texts(rows["value"]["name"])
    for tensor, name, values in zip(tensors, names, from_run(rows["value"], owner), strict=True):
        moments[tensor][sys.intern(name)] = values
    rows = _tables.read_rows(given.counters, given.tensor_count, _tables.COUNTERS)
    *numbers, scalars = (rows[name].tolist() for name in rows.dtype.names or ())
    counters = map(Counters, *numbers, map(tuple, scalars))
    return State(
        settings=from_settings(given.settings),
        weights=weights,
        moments=moments,
        counters=dict(zip(weights, counters, strict=True)),
        version=given.version,
        skipped_steps=given.skipped_steps,
    )


def _to_counters(given: Counters) -> _c.Counters:
    return _c.Counters(
        count("steps", given.steps),
        given.stepped_last,
        number("last_rate", given.last_rate),
        number("highest_rate", given.highest_rate),
        tuple(number("scalars", each) for each in given.scalars),
    )


def _to_moments(moments: dict[str, dict[str, Any]], alive: list[object]) -> Any:
    tensors = [tensor for tensor, named in moments.items() for _ in named]
    names = [name for named in moments.values() for name in named]
    values = [value for named in moments.values() for value in named.values()]
    alive.append(listed := to_tensors(names, values, alive))
    if (addresses := _tables.write_texts(tensors, alive)) is None:
        for tensor in tensors:
            text("a tensor's name", tensor)
    rows = np.zeros(len(tensors), _tables.MOMENT)
    rows["tensor"], rows["value"] = addresses, np.frombuffer(listed, _tables.TENSOR)
    return _tables.as_list(rows, _c.Moment)


def to_state(state: State, alive: list[object]) -> _c.State:
    weights = to_list(state.weights, alive)
    if unknown := state.counters.keys() - state.weights.keys():
        raise Invalid(f"there are counters for {unknown.pop()!r}, but no such tensor")
    counters = [_to_counters(state.counters.get(name, Counters())) for name in state.weights]
    moments = _to_moments(state.moments, alive)
    return _c.State(
        settings=to_settings(state.settings),
        version=count("version", state.version),
        skipped_steps=count("skipped_steps", state.skipped_steps),
        weights=weights,
        counters=array(_c.Counters, counters),
        tensor_count=len(weights),
        moments=moments,
        moment_count=len(moments),
    )
