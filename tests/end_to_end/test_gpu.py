"""The tests of training and resuming again, with the stages sharing a GPU."""

import pytest
import torch

from tests.end_to_end import test_resume, test_training

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture
def weighpoint(weighpoint):
    job = weighpoint.folder / "job.yaml"
    job.write_text(job.read_text().replace("device: cpu", "device: cuda"))
    return weighpoint


test_loss_and_every_gradient = test_training.test_loss_and_every_gradient
test_twenty_flushed_steps_equal_adamw = test_training.test_twenty_flushed_steps_equal_adamw
test_async_equals_its_formula = test_training.test_async_equals_its_formula
test_ctrl_c_loses_nothing = test_resume.test_ctrl_c_loses_nothing
