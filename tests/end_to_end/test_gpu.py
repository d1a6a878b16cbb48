"""The tests of training and resuming again, with the stages sharing a GPU."""

import pytest
import torch

from tests.end_to_end import test_overlap, test_resume, test_training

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
test_overlap_and_streaming_change_no_bit = test_overlap.test_overlap_and_streaming_change_no_bit
test_statistics_show_times_and_eight_bytes_a_parameter = (
    test_overlap.test_statistics_show_times_and_eight_bytes_a_parameter
)


def test_large_transfers_change_no_bit(weighpoint, monkeypatch):
    """They last long enough for a missing wait to show."""
    sizes = ["model.layers=6", "model.width=1024", "model.heads=16", "precision=bf16"]
    test_overlap.test_overlap_and_streaming_change_no_bit(
        weighpoint, monkeypatch, ["pipeline.stages=1", *sizes]
    )
