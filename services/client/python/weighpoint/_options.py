"""Options that several calls share. weighpoint.h says more of each."""

import ctypes
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from . import _c
from ._calls import array, choice, count, from_bytes, positive, to_bytes, to_json
from ._tensors import Dtype

Predictor = Literal["msnag", "linear"]
Durability = Literal["step", "commit"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a component is besides its tensors: the arguments of Service.create."""

    optimizer: Mapping[str, Any] | None = None
    lr_schedule: Mapping[str, Any] | None = None
    clip_norm: float | None = None
    gap_aware: bool = False
    durability: Durability = "step"
    commit_seconds: float | None = None
    manual_commits: bool = False
    window: int = 0
    independent: bool = False
    max_staleness: int = 0
    client_steps: bool = False
    metadata: bytes = b""


@dataclass(frozen=True, kw_only=True)
class Pull:
    """The weights that a step is to return, in the terms of Component.pull."""

    ahead: int = 0
    predict: Predictor = "msnag"
    nag: bool = False
    stash: bool = False
    lease: float | None = None
    dtype: Dtype = "fp32"
    wire: Dtype | None = None
    names: Iterable[str] | None = None
    out: Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Declared:
    """A stash that is made along with a version, and lasts until the component reaches another."""

    until_version: int
    ahead: int = 0
    predict: Predictor = "msnag"
    nag: bool = False
    dtype: Dtype = "fp32"


@dataclass(frozen=True, kw_only=True)
class Commit:
    """A commit that is part of another call, in the terms of Component.commit."""

    tag: int | None = None
    metadata: bytes = b""
    keep: bool = False


def to_settings(settings: Settings) -> _c.Settings:
    return _c.Settings(
        optimizer=to_json("optimizer", settings.optimizer),
        lr_schedule=to_json("lr_schedule", settings.lr_schedule),
        clip_norm=positive("clip_norm", settings.clip_norm),
        gap_aware=settings.gap_aware,
        durability=choice("durability", settings.durability, _c.DURABILITIES),
        commit_seconds=positive("commit_seconds", settings.commit_seconds),
        manual_commits=settings.manual_commits,
        window=count("window", settings.window, 32),
        independent=settings.independent,
        max_staleness=count("max_staleness", settings.max_staleness, 32),
        client_steps=settings.client_steps,
        metadata=to_bytes(settings.metadata),
    )


def from_settings(settings: _c.Settings) -> Settings:
    return Settings(
        optimizer=json.loads(settings.optimizer or "null"),
        lr_schedule=json.loads(settings.lr_schedule or "null"),
        clip_norm=settings.clip_norm or None,
        gap_aware=settings.gap_aware,
        durability="commit" if settings.durability else "step",
        commit_seconds=settings.commit_seconds or None,
        manual_commits=settings.manual_commits,
        window=settings.window,
        independent=settings.independent,
        max_staleness=settings.max_staleness,
        client_steps=settings.client_steps,
        metadata=from_bytes(settings.metadata),
    )


def to_prediction(given: Pull | Declared) -> _c.Prediction:
    predictor = choice("predict", given.predict, _c.PREDICTORS)
    return _c.Prediction(count("ahead", given.ahead, 32), predictor, given.nag)


def _to_declared(given: Declared) -> _c.Declared:
    dtype = choice("dtype", given.dtype, _c.DTYPES)
    return _c.Declared(dtype, to_prediction(given), count("until_version", given.until_version))


def to_declared(given: Sequence[Declared]) -> Any:
    return array(_c.Declared, [_to_declared(each) for each in given])


def to_commit(given: Commit | bool) -> Any:
    """A pointer, which is NULL for False."""
    if not given:
        return None
    commit = given if isinstance(given, Commit) else Commit()
    tag = count("tag", commit.tag or 0)
    options = _c.CommitOptions(commit.tag is not None, tag, commit.keep, to_bytes(commit.metadata))
    return ctypes.pointer(options)
