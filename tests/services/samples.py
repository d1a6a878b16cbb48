"""Tensors and checks that the tests of the service and of its clients share."""

import contextlib
import re

import numpy as np
import pytest

from tests.end_to_end.conftest import Weighpoint

# Each is large enough to go through shared memory, also in 16 bits.
SHAPES = {"w": (96, 101), "b": (8200,)}
ELEMENTS = 96 * 101 + 8200
SGD = {"type": "sgd", "lr": 1}
ADAMW = {"type": "adamw", "lr": 0.01}

wait_until = Weighpoint.wait_until


def filled(value, *names):
    return {name: np.full(SHAPES[name], value, np.float32) for name in names or SHAPES}


def noise(seed, shapes=SHAPES):
    draw = np.random.default_rng(seed)
    return {name: draw.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def counter(service, **options):
    """A component whose weights are minus the sum of all gradients that were applied."""
    return service.create("part", filled(0), optimizer=SGD, **{"durability": "commit", **options})


def level(view):
    """The one value that all elements have."""
    (value,) = np.unique(np.concatenate([each.ravel() for each in view.values()]))
    return value


def assert_equal(actual, expected):
    assert list(actual) == list(expected)
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], err_msg=name)


def assert_same_state(actual, expected):
    assert (actual.version, actual.counters) == (expected.version, expected.counters)
    assert_equal(actual.weights, expected.weights)
    for name, moments in expected.moments.items():
        assert_equal(actual.moments[name], moments)


@contextlib.contextmanager
def refused(kind, cause):
    with pytest.raises(kind, match=re.escape(cause)) as raised:
        yield raised
