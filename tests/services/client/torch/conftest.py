"""One real service for all these tests, and a name of its own for each."""

import gc

import pytest
import torch

import weighpoint
from weighpoint.torch._exit import OPEN


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    gc.collect()
    gc.freeze()  # each optimizer looks through the collector's objects for its model
    with weighpoint.connect(tmp_path_factory.mktemp("service"), threads=1, timeout=60) as private:
        yield private


@pytest.fixture
def where(service, request):
    """The arguments that place an optimizer."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield {"service": service.address, "name": request.node.nodeid}
    torch.set_num_threads(threads)
    for optimizer in list(OPEN.values()):
        optimizer.close(commit=False)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return request.param
