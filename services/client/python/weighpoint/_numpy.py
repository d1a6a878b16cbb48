"""services/client/numpy_arrays.c in ctypes' terms."""

import ctypes
from ctypes import c_bool, c_size_t, c_ssize_t, c_void_p, py_object
from functools import partial

import numpy as np

from ._c import _declare, _fields, _load


class _Facts(ctypes.Structure):
    _fields_ = _fields(ndarray=py_object, type_offset=c_size_t)


# Later versions may lay their arrays out otherwise, and then none is taken for one.
_KNOWN_ARRAY = np.ndarray if int(np.__version__.partition(".")[0]) <= 2 else None

describe_arrays = partial(
    _declare(
        "describe_arrays",
        c_ssize_t,
        *(_Facts, py_object, py_object, c_ssize_t, c_bool, c_void_p),
        library=_load("libweighpoint_numpy.so", "services/client", ctypes.PyDLL),
    ),
    _Facts(_KNOWN_ARRAY, object.__basicsize__ - ctypes.sizeof(c_void_p)),
)
