"""The tests of training and resuming again, with the stages sharing a GPU."""

import pytest
import torch

from tests.end_to_end import (
    test_fine_tuning,
    test_models,
    test_multitask,
    test_overlap,
    test_resume,
    test_serving,
    test_training,
)
from tests.end_to_end.ranks import ENDLESS, Ranks, assert_as_if_undisturbed, last_step

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture
def weighpoint(weighpoint):
    weighpoint.device = "cuda"
    return weighpoint


test_loss_and_every_gradient = test_training.test_loss_and_every_gradient
test_twenty_flushed_steps_equal_adamw = test_training.test_twenty_flushed_steps_equal_adamw
test_async_equals_its_formula = test_training.test_async_equals_its_formula
test_ctrl_c_loses_nothing = test_resume.test_ctrl_c_loses_nothing
test_families = test_models.test_a_job_trains_as_transformers_does
test_adapters = test_models.test_adapters_train_as_in_peft_and_merge
test_streaming = test_models.test_streaming_changes_no_bit
test_tasks = test_multitask.test_three_tasks_on_two_ranks_equal_pytorch
test_served_stages = test_serving.test_served_stages_train_as_the_whole_model_does
tuning = test_fine_tuning.tuning
test_packing = test_fine_tuning.test_losses_are_those_of_the_answers_with_each_example_alone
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


def test_ranks_that_share_the_gpu_copy_on_it(weighpoint):
    job = ["pipeline.replicas=3"]
    told = weighpoint.train(*job).stderr
    assert "activations go to stage 1 of replica 0 " in told
    assert "because" not in told
    assert_as_if_undisturbed(weighpoint, *job, "pipeline.transport=grpc")


@pytest.mark.parametrize("layout", ["pipeline.stages=2", "pipeline={stages: 1, replicas: 2}"])
def test_nccl_between_ranks_that_pose_as_hosts_heals(weighpoint, layout):
    """NCCL refuses two ranks on one GPU unless they seem to be on two hosts."""
    job = [layout, "commit_every=2"]
    ranks = Ranks(weighpoint, *job)

    def start(rank):
        words = [ENDLESS, "pipeline.transport=nccl"]
        ranks.start(rank, words=words, env={"NCCL_HOSTID": f"host{rank}", "NCCL_NET": "Socket"})

    start(0)
    start(1)
    ranks.await_steps(5)
    ranks.workers[1].kill()
    start(1)
    ranks.await_steps(5)
    for worker in ranks.workers:
        worker.terminate()
    assert "by NCCL" in ranks.finish(status=1)[0]
    ranks.start(words=[f"steps={last_step(weighpoint) + 2}", "pipeline.transport=grpc"])
    ranks.finish()
    assert_as_if_undisturbed(weighpoint, *job, "pipeline.transport=grpc")
