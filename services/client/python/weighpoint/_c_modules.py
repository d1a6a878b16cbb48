"""The part of weighpoint.h that is about served modules, in ctypes' terms."""

import ctypes
from ctypes import POINTER, c_bool, c_char, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_uint64
from ctypes import c_void_p as _Handle

from ._c import MAX_RANK, Call, ConnectOptions, _declare, _fields

MAX_TENSORS = 16
COUNTS = (
    "version",
    "skipped_steps",
    "step_every",
    "min_batch",
    "max_batch",
    "queued",
    "tickets",
    "batches",
)


class Schema(ctypes.Structure):
    _fields_ = _fields(name=c_char * 64, type=c_int, rank=c_uint32, shape=c_int64 * MAX_RANK)


class ModuleInfo(ctypes.Structure):
    _fields_ = _fields(
        inputs=Schema * MAX_TENSORS,
        outputs=Schema * MAX_TENSORS,
        input_count=c_size_t,
        output_count=c_size_t,
        **dict.fromkeys(COUNTS, c_uint64),
    )


class Array(ctypes.Structure):
    _fields_ = _fields(data=ctypes.c_void_p, size=c_size_t)


class ModuleData(ctypes.Structure):
    _fields_ = _fields(
        given=POINTER(Array), given_count=c_size_t, results=POINTER(Array), result_count=c_size_t
    )


class ForwardOptions(ctypes.Structure):
    _fields_ = _fields(rows=c_uint64, train=c_bool)


connect = _declare("module_connect", _Handle, c_char_p, ConnectOptions, Call)
free = _declare("module_free", None, _Handle)
describe = _declare("module_describe", c_bool, _Handle, ModuleInfo, Call)
forward = _declare(
    "module_forward", c_bool, _Handle, ForwardOptions, ModuleData, POINTER(c_uint64), Call
)
backward = _declare("module_backward", c_bool, _Handle, c_uint64, ModuleData, Call)
release = _declare("module_release", None, _Handle, c_uint64)
