"""weighpoint_rank.h in ctypes' terms. Class Foo is the header's wp_foo."""

import ctypes
import functools
from ctypes import (
    POINTER,
    c_bool,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int64,
    c_size_t,
    c_void_p,
)
from typing import Any

import torch  # noqa: F401 (its OpenMP must be loaded first, to be the process's only one)

from ..._c import Bytes, Call, _declare, _fields, _load

INTERRUPTED, INTERNAL = 9, 11
SUM_NOW, SUM_GOES_ON, SUM_ENDS = range(3)


class Pass(ctypes.Structure):
    _fields_ = _fields(
        evaluates=c_bool,
        will_repeat=c_bool,
        is_repeat=c_bool,
        epoch=c_int64,
        index=c_int64,
        task=c_size_t,
        weights=POINTER(c_void_p),
        weights_id=POINTER(c_int64),
        gradients=POINTER(c_void_p),
        has_gradient=POINTER(POINTER(c_bool)),
        summing=c_int,
        next_weights=POINTER(c_void_p),
        next_weights_id=POINTER(c_int64),
        weight_sets=c_int,
        input=Bytes,
        d_output=Bytes,
        on_gpu=c_bool,
        loss_scale=c_float,
        loss=c_double,
        count=c_double,
        examples=c_double,
        gpu_bytes=c_size_t,
    )


class Result(ctypes.Structure):
    _fields_ = _fields(states=POINTER(Bytes), state_count=c_size_t)


class Stage(ctypes.Structure):
    _fields_ = _fields(stage=c_int, precision=c_int, gpu=c_int, threads=c_int)


def _callback(*arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(c_bool, c_void_p, *arguments, POINTER(Call))


CALLBACKS = {
    "initialize": _callback(c_size_t, c_void_p),
    "open_stage": _callback(POINTER(Stage)),
    "forward": _callback(POINTER(Pass)),
    "backward": _callback(POINTER(Pass)),
    "save_state": _callback(POINTER(Bytes)),
    "restore_state": _callback(POINTER(Bytes), c_size_t),
    "average_state": _callback(POINTER(Bytes), c_size_t),
    "end_evaluation": _callback(POINTER(Bytes)),
    "write_model": _callback(c_char_p, POINTER(Result)),
    "pin": _callback(c_void_p, c_size_t),
}


class Workload(ctypes.Structure):
    _fields_ = _fields(
        description=c_char_p,
        gpus=c_int,
        cpu_has_bf16=c_bool,
        takes_gpu_memory=c_bool,
        context=c_void_p,
        **CALLBACKS,
    )


_function = functools.partial(_declare, library=_load("libweighpoint_rank.so", "services/hosted"))

pass_claim = _function("pass_claim", c_void_p, Pass, c_size_t, Call)
result_read = _function("result_read", c_bool, Result, c_size_t, c_void_p, Call)
balance = _function("balance", c_bool, c_void_p, c_size_t, c_size_t, c_void_p)
rank_open = _function("rank_open", c_void_p, POINTER(c_char_p), Call)
rank_job = _function("rank_job", c_char_p, c_void_p)
rank_cut_buckets = _function(
    "rank_cut_buckets", c_int64, c_void_p, c_void_p, c_int64, c_bool, c_void_p, c_void_p, Call
)
rank_claim_folder = _function("rank_claim_folder", c_char_p, c_void_p, Call)
rank_use_service = _function("rank_use_service", None, c_void_p, c_char_p, c_char_p)
rank_run = _function("rank_run", c_bool, c_void_p, Workload, Call)
rank_serve = _function("rank_serve", c_bool, c_void_p, Workload, c_char_p, Call)
rank_free = _function("rank_free", None, c_void_p)
rank_report = _function("rank_report", c_int, Call)
