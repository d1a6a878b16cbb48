"""harness.h for Python: kernels/update on torch tensors."""

import ctypes
import json
import math
from ctypes import POINTER, byref, c_bool, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache

import torch

from tests.kernels.update.libraries import load_harness

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
PREDICTORS = ["msnag", "linear"]


def structure(**fields):
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


Status = structure(code=c_int, message=ctypes.c_char * 1024)
Counters = structure(
    steps=c_uint64,
    stepped_last=c_uint64,
    last_rate=c_double,
    highest_rate=c_double,
    scalars=c_double * 2,
)
State = structure(weights=c_void_p, moments=c_void_p, counters=POINTER(Counters), version=c_uint64)
Moment = structure(
    name=ctypes.c_char_p, rank=c_int, sizes=c_int64 * 8, offset=c_int64, elements=c_int64
)
Tensors = structure(arrays=POINTER(c_void_p), type=c_int)
Output = structure(data=c_void_p, type=c_int, ahead=c_int, predictor=c_int)
StepArguments = structure(
    source=c_void_p,
    target=c_void_p,
    gradient=Tensors,
    gradient_scale=c_double,
    rates=POINTER(c_double),
    stash=c_void_p,
    stash_type=c_int,
    one_step_late=c_bool,
    outputs=POINTER(Output),
    output_count=c_size_t,
    feed=c_void_p,
    offload=c_void_p * 2,
)


@cache
def library():
    loaded = load_harness()
    loaded.harness_create.restype = POINTER(State)
    for function in loaded.harness_step, loaded.harness_predict, loaded.harness_find_moment:
        function.restype = c_bool
    loaded.harness_squared_norm.restype = loaded.harness_rate.restype = c_double
    return loaded


def call(function, *arguments):
    error = Status()
    result = function(*arguments, byref(error))
    if not result:
        raise ValueError(error.message.decode())
    return result


def view(address, count):
    if count == 0:
        return torch.empty(0)
    return torch.frombuffer((ctypes.c_float * count).from_address(address), dtype=torch.float32)


def output(flat, ahead=0, predictor="msnag"):
    return Output(flat.data_ptr(), DTYPES.index(flat.dtype), ahead, PREDICTORS.index(predictor))


class Harness:
    """Weights and gradients are dictionaries of tensors by name."""

    def __init__(self, shapes, optimizer, lr_schedule=None, gap_aware=False, threads=2):
        self.shapes = {name: list(shape) for name, shape in shapes.items()}
        self.sizes = [math.prod(shape) for shape in self.shapes.values()]
        self.elements = sum(self.sizes)
        settings = dict(
            shapes=self.shapes, optimizer=optimizer, lr_schedule=lr_schedule, gap_aware=gap_aware
        )
        self.handle = None
        self.handle = call(library().harness_create, json.dumps(settings).encode(), threads)

    @classmethod
    def starting_from(cls, weights, optimizer, **settings):
        self = cls({name: tensor.shape for name, tensor in weights.items()}, optimizer, **settings)
        for name, tensor in self.split(self.flat_weights()).items():
            tensor.copy_(weights[name].detach())
        return self

    def __del__(self):
        if self.handle:
            library().harness_destroy(self.handle)

    def split(self, flat):
        parts = zip(self.shapes.items(), flat.split(self.sizes), strict=True)
        return {name: part.view(shape) for (name, shape), part in parts}

    def flat_weights(self):
        """The state's own memory."""
        return view(self.handle.contents.weights, self.elements)

    def weights(self):
        return self.split(self.flat_weights().clone())

    def counters(self, name):
        return self.handle.contents.counters[list(self.shapes).index(name)]

    def moments(self, name):
        found, moment, tensor = {}, Moment(), c_size_t(list(self.shapes).index(name))
        while library().harness_find_moment(
            self.handle, tensor, c_size_t(len(found)), byref(moment)
        ):
            flat = view(self.handle.contents.moments + 4 * moment.offset, moment.elements)
            found[moment.name.decode()] = flat.view(moment.sizes[: moment.rank]).clone()
        return found

    def rate(self, version, group=0):
        return library().harness_rate(self.handle, c_size_t(group), c_uint64(version))

    def tensors(self, gradients):
        """They must be contiguous and of one type, and outlive the result."""
        addresses = [gradients[n].data_ptr() if n in gradients else None for n in self.shapes]
        dtype = next((tensor.dtype for tensor in gradients.values()), torch.float32)
        return Tensors((c_void_p * len(addresses))(*addresses), DTYPES.index(dtype))

    def stepper(self, gradients, outputs=(), scale=1.0, rates=None, stash=None, in_place=True):
        """A function that takes this step and returns the gap. `stash` is flat."""
        arguments = StepArguments(
            gradient=self.tensors(gradients),
            gradient_scale=scale,
            rates=None if rates is None else (c_double * len(rates))(*rates),
            outputs=(Output * len(outputs))(*outputs),
            output_count=len(outputs),
        )
        if stash is not None:
            arguments.stash, arguments.stash_type = stash.data_ptr(), DTYPES.index(stash.dtype)

        def step():
            gap = c_double()
            call(library().harness_step, self.handle, byref(arguments), in_place, byref(gap))
            return gap.value

        return step

    def step(self, gradients, **options):
        return self.stepper(gradients, **options)()

    def predict(self, ahead, predictor="msnag", pending=None):
        flat = torch.empty(self.elements)
        tensors = byref(self.tensors(pending)) if pending else None
        call(library().harness_predict, self.handle, tensors, byref(output(flat, ahead, predictor)))
        return self.split(flat)

    def squared_norm(self, tensors):
        return library().harness_squared_norm(self.handle, byref(tensors))
