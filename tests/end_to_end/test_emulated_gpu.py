"""Jobs with `device: cuda` on the CUDA emulator. `--emulate` runs the other files on it too."""

import pytest

from tests.end_to_end import test_training

pytestmark = pytest.mark.usefixtures("emulator")


def test_two_stages_on_two_gpus_give_every_gradient(weighpoint, text, emulator):
    emulator.set(gpus=2)
    test_training.test_loss_and_every_gradient(weighpoint, text, 2, True, "fp32", 1e-4)
    assert emulator.take_counts()["launch"] > 0
