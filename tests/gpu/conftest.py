"""Services with --device cuda, on the emulator and on a GPU."""

import pytest
import torch

from tests.end_to_end.conftest import BINARIES, text, weighpoint
from tests.kernels.cuda.emulator.emulation import Emulation
from tests.services.conftest import common_server, serve

__all__ = ["common_server", "serve", "text", "weighpoint"]


@pytest.fixture
def emulation(tmp_path_factory, monkeypatch):
    made = Emulation(BINARIES, tmp_path_factory.mktemp("emulation"), monkeypatch)
    monkeypatch.setenv("WEIGHPOINT_PROGRAM", str(made.program))
    return made


@pytest.fixture(params=["emulated", "cuda"])
def gpu(request):
    """It must come before the fixtures that start the program."""
    if request.param == "emulated":
        request.getfixturevalue("emulation")
    elif not torch.cuda.is_available():
        pytest.skip("there is no GPU")
