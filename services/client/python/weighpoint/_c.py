"""weighpoint.h in ctypes' terms. Class Foo is the header's wp_foo."""

import ctypes
import os
from ctypes import (
    POINTER,
    c_bool,
    c_char,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any

MAX_RANK = 8
DTYPES = ("fp32", "bf16", "fp16")
PREDICTORS = ("msnag", "linear")
DURABILITIES = ("step", "commit")
PRESENT, VERSION, AT_LEAST, STASH = range(4)

Interrupted = ctypes.CFUNCTYPE(c_bool, c_void_p)


def _fields(**types: Any) -> list[tuple[str, Any]]:
    return list(types.items())


class Call(ctypes.Structure):
    _fields_ = _fields(
        timeout_seconds=c_double,
        interrupted=Interrupted,
        context=c_void_p,
        code=c_int,
        message=c_char * 1024,
    )


class ConnectOptions(ctypes.Structure):
    _fields_ = _fields(
        timeout_seconds=c_double,
        no_shared_memory=c_bool,
        memory=c_char_p,
        threads=c_uint32,
        reconnect_seconds=c_double,
        tls_cert=c_char_p,
        tls_key=c_char_p,
        tls_ca=c_char_p,
        token_file=c_char_p,
        insecure=c_bool,
    )


class Tensor(ctypes.Structure):
    _fields_ = _fields(
        name=c_char_p, data=c_void_p, dtype=c_int, rank=c_uint32, shape=c_int64 * MAX_RANK
    )


class Data(ctypes.Structure):
    _fields_ = _fields(
        tensors=POINTER(Tensor),
        count=c_size_t,
        flat=c_void_p,
        flat_bytes=c_size_t,
        flat_dtype=c_int,
        wire=c_int,
    )


class Bytes(ctypes.Structure):
    _fields_ = _fields(data=POINTER(c_char), size=c_size_t)


class Settings(ctypes.Structure):
    _fields_ = _fields(
        optimizer=c_char_p,
        lr_schedule=c_char_p,
        clip_norm=c_double,
        gap_aware=c_bool,
        durability=c_int,
        commit_seconds=c_double,
        manual_commits=c_bool,
        window=c_uint32,
        independent=c_bool,
        max_staleness=c_uint32,
        client_steps=c_bool,
        metadata=Bytes,
    )


class Prediction(ctypes.Structure):
    _fields_ = _fields(ahead=c_uint32, predictor=c_int, nag=c_bool)


class Declared(ctypes.Structure):
    _fields_ = _fields(dtype=c_int, prediction=Prediction, until_version=c_uint64)


class CommitOptions(ctypes.Structure):
    _fields_ = _fields(has_tag=c_bool, tag=c_uint64, keep=c_bool, metadata=Bytes)


class Writer(ctypes.Structure):
    _fields_ = _fields(contributor=c_uint64, contributors=c_uint64)


class CreateOptions(ctypes.Structure):
    _fields_ = _fields(
        settings=Settings,
        writer=Writer,
        declared=POINTER(Declared),
        declared_count=c_size_t,
        commit=POINTER(CommitOptions),
    )


class LoadOptions(ctypes.Structure):
    _fields_ = _fields(allow_older=c_bool, stall_seconds=c_double, writer=Writer)


class Position(ctypes.Structure):
    _fields_ = _fields(
        version=c_uint64,
        generation=c_uint64,
        tensors=POINTER(Tensor),
        tensor_count=c_size_t,
        elements=c_uint64,
    )


class CommitInfo(ctypes.Structure):
    _fields_ = _fields(
        tag=c_uint64,
        version=c_uint64,
        keep=c_bool,
        automatic=c_bool,
        unix_seconds=c_int64,
        metadata=Bytes,
    )


class Description(ctypes.Structure):
    pass


Description._fields_ = _fields(
    name=c_char_p,
    settings=Settings,
    tensors=POINTER(Tensor),
    tensor_count=c_size_t,
    elements=c_uint64,
    version=c_uint64,
    generation=c_uint64,
    skipped_steps=c_uint64,
    durable_version=c_uint64,
    state_bytes=c_uint64,
    stash_count=c_uint64,
    stash_bytes=c_uint64,
    commits=POINTER(CommitInfo),
    commit_count=c_size_t,
    commit_error=c_char_p,
    next=POINTER(Description),
)


class Weights(ctypes.Structure):
    _fields_ = _fields(
        into=Data,
        prediction=Prediction,
        make_stash=c_bool,
        lease_seconds=c_double,
        version=c_uint64,
        stash=c_uint64,
    )


class PullOptions(ctypes.Structure):
    _fields_ = _fields(source=c_int, number=c_uint64, ignore_pending=c_bool)


class StepOptions(ctypes.Structure):
    _fields_ = _fields(
        gradient=POINTER(Data),
        weights=POINTER(Weights),
        step=c_uint64,
        expected_pushes=c_uint64,
        divisor=c_double,
        rates=POINTER(c_double),
        rate_count=c_size_t,
        optimizer=c_char_p,
        total_squared_norm=POINTER(c_double),
        stash=c_uint64,
        keep_stash=c_bool,
        declared_stash=POINTER(Declared),
        declared_version=c_uint64,
        declared=POINTER(Declared),
        declared_count=c_size_t,
        commit=POINTER(CommitOptions),
        based_on=POINTER(c_uint64),
    )


class StepResult(ctypes.Structure):
    _fields_ = _fields(
        version=c_uint64,
        grad_norm=c_double,
        gap=c_double,
        skipped=c_bool,
        skipped_steps=c_uint64,
        rate=c_double,
    )


class Counters(ctypes.Structure):
    _fields_ = _fields(
        steps=c_uint64,
        stepped_last=c_bool,
        last_rate=c_double,
        highest_rate=c_double,
        scalars=c_double * 2,
    )


class Moment(ctypes.Structure):
    _fields_ = _fields(tensor=c_char_p, value=Tensor)


class State(ctypes.Structure):
    _fields_ = _fields(
        settings=Settings,
        version=c_uint64,
        skipped_steps=c_uint64,
        weights=POINTER(Tensor),
        counters=POINTER(Counters),
        tensor_count=c_size_t,
        moments=POINTER(Moment),
        moment_count=c_size_t,
    )


class Job(ctypes.Structure):
    _fields_ = _fields(name=c_char_p, services=POINTER(c_void_p), service_count=c_size_t)


class Model(ctypes.Structure):
    _fields_ = _fields(
        step=c_uint64,
        tensors=POINTER(Tensor),
        tensor_count=c_size_t,
        config=c_char_p,
        adapter_config=c_char_p,
        has_frozen=c_bool,
        base_model=c_char_p,
    )


def _load(name: str, package: str, kind: type[ctypes.CDLL] = ctypes.CDLL) -> ctypes.CDLL:
    """The library in this package, else in a checkout's build, else wherever the system has it."""
    places = [Path(__file__).with_name("lib") / name]
    if built := os.environ.get("WEIGHPOINT_BIN"):
        places.append(Path(built, package, name))
    try:
        return kind(str(next((path for path in places if path.exists()), name)))
    except OSError as error:
        raise ImportError(f"cannot load {name}; in a checkout, use ./run python: {error}") from None


_library = _load("libweighpoint.so", "services/client")


def _declare(name: str, result: Any, *arguments: Any, library: ctypes.CDLL = _library) -> Any:
    """Arguments that are structs stand for pointers to them."""
    function = getattr(library, f"wp_{name}")
    function.restype = result
    function.argtypes = [
        POINTER(each) if issubclass(each, ctypes.Structure) and each is not Bytes else each
        for each in arguments
    ]
    return function


_Handle = c_void_p
_Numbers = POINTER(c_uint64)

connect = _declare("connect", _Handle, c_char_p, ConnectOptions, Call)
address = _declare("address", c_char_p, _Handle)
close = _declare("close", c_bool, _Handle, Call)
service_free = _declare("service_free", None, _Handle)
allocate = _declare("allocate", c_void_p, _Handle, c_size_t, Call)
free = _declare("free", None, c_void_p)
gather = _declare("gather", None, _Handle, c_void_p, c_size_t, c_void_p)
scatter = _declare("scatter", None, _Handle, c_void_p, c_size_t, c_void_p)
equal = _declare("equal", c_bool, _Handle, c_void_p, c_size_t, c_void_p)
create = _declare("create", _Handle, _Handle, c_char_p, Tensor, c_size_t, CreateOptions, Call)
open_component = _declare("open", _Handle, _Handle, c_char_p, Writer, Call)
load_from_peers = _declare(
    "load_from_peers", _Handle, _Handle, c_char_p, POINTER(c_char_p), c_size_t, LoadOptions, Call
)
component_free = _declare("component_free", None, _Handle)
refresh = _declare("refresh", c_bool, _Handle, Call)
delete = _declare("delete", c_bool, _Handle, c_char_p, Call)
get_position = _declare("get_position", None, _Handle, Position)
describe = _declare("describe", POINTER(Description), _Handle, c_char_p, Call)
list_components = _declare("list", c_bool, _Handle, POINTER(POINTER(Description)), Call)
description_free = _declare("description_free", None, Description)
pull = _declare("pull", c_bool, _Handle, Weights, PullOptions, Call)
release = _declare("release", c_bool, _Handle, _Numbers, c_size_t, _Numbers, c_size_t, Call)
push = _declare("push", c_bool, _Handle, Data, c_uint64, Call)
measure = _declare("measure", c_bool, _Handle, c_uint64, POINTER(c_double), Call)
step = _declare("step", c_bool, _Handle, StepOptions, StepResult, Call)
settle = _declare("settle", c_bool, _Handle, POINTER(c_bool), Call)
commit = _declare("commit", c_bool, _Handle, CommitOptions, CommitInfo, Call)
rewind = _declare("rewind", POINTER(Description), _Handle, _Numbers, Call)
get_state = _declare("get_state", POINTER(State), _Handle, c_bool, Call)
await_commit = _declare("await_commit", c_bool, Job, _Numbers, _Numbers, Call)
pull_model = _declare("pull_model", POINTER(Model), Job, _Numbers, c_int, Call)
model_free = _declare("model_free", None, Model)
state_free = _declare("state_free", None, State)
set_state = _declare("set_state", c_bool, _Handle, State, CommitOptions, Call)
store = _declare("store", c_bool, _Handle, Tensor, c_size_t, Bytes, _Numbers, CommitOptions, Call)
