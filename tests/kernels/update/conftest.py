"""Runs this folder's tests in a process of their own, for the reason that libraries.py gives."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.kernels.update.libraries import load_harness


@pytest.fixture(scope="session", autouse=True)
def harness_process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), load_harness) as process:
        yield process


def pytest_pyfunc_call(pyfuncitem):
    """Tests take parameters, but no fixtures."""
    parameters = pyfuncitem.callspec.params if hasattr(pyfuncitem, "callspec") else {}
    pyfuncitem.funcargs["harness_process"].submit(pyfuncitem.function, **parameters).result()
    return True
