"""Jobs with `device: cuda` on the CUDA emulator. `--emulate` runs the other files on it too."""

import pytest

from tests.end_to_end import (
    test_fine_tuning,
    test_models,
    test_multitask,
    test_serving,
    test_training,
)

pytestmark = pytest.mark.usefixtures("emulator")

tuning = test_fine_tuning.tuning

SHORT = ("pipeline.stages=1", "steps=2", "eval_batches=1")
REPEATS = ("model.layers=1", "micro_batch=1", "step_every=6")
CHECKING_RUNS = 6  # of cuDNN, before the first pass
ODD_LLAMA = ("model.type=llama", "model.width=20", "model.key_heads=1")


def test_two_stages_on_two_gpus_give_every_gradient(weighpoint, text, emulator):
    emulator.set(gpus=2)
    test_training.test_loss_and_every_gradient(weighpoint, text, 2, True, "fp32", 1e-4)
    assert emulator.take_counts()["launch"] > 0


def test_a_llama_trains_as_transformers_does(weighpoint, text):
    test_models.test_a_job_trains_as_transformers_does(weighpoint, text, "llama3", "[1,3]")


def test_tasks_train_as_pytorch_does(weighpoint, text):
    test_multitask.test_three_tasks_on_two_ranks_equal_pytorch(
        weighpoint, text, True, 1, "round_robin", 0.2
    )


def test_a_served_stage_gives_its_inputs_gradient(weighpoint):
    test_serving.test_a_frozen_stage_gives_its_inputs_gradient(weighpoint, "--frozen", 1e-5)


@pytest.mark.parametrize(
    "keys",
    [
        ["pipeline.stages=2", "data.pack=true", "model.context=64"],
        ["lora.rank=3", "model.stream=true", "bucketing.tokens=128", "model.context=64"],
    ],
)
def test_nothing_is_allocated_after_the_first_kernel(tuning, emulator, keys):
    job = "model.path=base", "out=run", "data.text=chat.jsonl", "micro_batch=1", "step_every=2"
    tuning.run("train", *job, *SHORT, *test_fine_tuning.QUICK, *keys)
    workers = [[name for name, _ in trace] for trace in emulator.take_traces()]
    workers = [names for names in workers if "launch" in names]
    assert workers
    for names in workers:
        assert not {"allocation", "host_allocation"} & set(names[names.index("launch") :])


def test_graphs_spare_launches_and_change_no_bit_even_if_they_fail(weighpoint, emulator):
    def train(out, **env):
        job = ("job.yaml", *SHORT, *ODD_LLAMA, *REPEATS, f"out={out}")
        log = weighpoint.run("train", *job, env=env).stderr
        test_models.assert_same_files(*(weighpoint.folder / f"{n}/model" for n in ("plain", out)))
        assert log.count("goes on without CUDA graphs") == out.startswith("cuda")
        return emulator.take_counts()

    plain, usual = train("plain", WEIGHPOINT_CUDA_GRAPHS="0"), train("usual")
    assert plain["capture"] == 0
    assert usual["graph_launch"] > usual["capture"] > 0
    assert usual["launch"] < 0.75 * plain["launch"]
    for function in "cudaStreamBeginCapture", "cudaStreamEndCapture", "cudaGraphInstantiate":
        assert train(function, WEIGHPOINT_EMULATOR_FAIL=function)["graph_launch"] == 0


def test_bf16_attention_is_cudnns_unless_that_is_unfit_or_off(weighpoint, emulator):
    def train(out, **env):
        keys = "precision=bf16", "model.context=64", "model.width=16", "model.heads=2"
        job = "job.yaml", *SHORT, *keys, "model.layers=1", "micro_batch=1", "step_every=1"
        log = weighpoint.run("train", *job, f"out={out}", env=env).stderr
        return log, emulator.take_counts()["cudnn_run"]

    log, runs = train("usual")
    assert log.count("unpacked tokens with cuDNN") == 2 and runs > CHECKING_RUNS
    log, runs = train("off", WEIGHPOINT_CUDNN="0")
    assert "cuDNN" not in log and runs == 0
    log, runs = train("old", WEIGHPOINT_EMULATOR_CUDNN="old")
    assert log.count("its own kernel: cuDNN is older than 9.19") == 1 and runs == 0
    test_models.assert_same_files(weighpoint.folder / "off/model", weighpoint.folder / "old/model")


def test_a_job_stays_within_its_share_of_a_gpu(weighpoint, emulator):
    refusal = weighpoint.train(*SHORT, "gpu_memory_gib=0.5", status=2).stderr
    assert "gpu_memory_gib allows 512.0MiB" in refusal and "model.stream=true" in refusal
    assert emulator.take_counts()["allocation"] == 0
    weighpoint.train(*SHORT, "gpu_memory_gib=1")


@pytest.mark.parametrize(
    ("memory_mib", "share_gib", "cause"),
    [(16, 0, "of 16.0MiB are free"), (4096, 0.57, "that gpu_memory_gib allows are taken")],
)
def test_a_worker_says_when_memory_runs_out(weighpoint, emulator, memory_mib, share_gib, cause):
    emulator.set(memory_mib=memory_mib)
    words = "--serve", "--listen=127.0.0.1:0", *SHORT, f"gpu_memory_gib={share_gib}"
    message = weighpoint.run("worker", "job.yaml", *words, status=1).stderr
    assert "GPU 0 (Emulated GPU) is out of memory: 32.0MiB more are needed" in message
    assert cause in message and "lower micro_batch" in message


@pytest.mark.parametrize(
    ("variable", "value", "cause", "remedy"),
    [
        ("EMULATOR_DRIVER", "0", "no NVIDIA driver was found", "install one"),
        ("EMULATOR_DRIVER", "11080", "driver supports CUDA 11.8", "update the driver"),
        ("EMULATOR_GPUS", "0", "sees no GPU", "CUDA_VISIBLE_DEVICES"),
        ("EMULATOR_CAPABILITY", "7", "compute capability 8.0", "device=cpu"),
        ("CUDA_LIBRARIES", "nowhere", "cuBLASLt did not load", "set WEIGHPOINT_CUDA_LIBRARIES"),
    ],
)
def test_what_is_missing_is_named(weighpoint, variable, value, cause, remedy):
    env = {f"WEIGHPOINT_{variable}": value}
    message = weighpoint.run("train", "job.yaml", status=2, env=env).stderr
    assert cause in message and remedy in message
