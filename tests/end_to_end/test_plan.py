"""`weighpoint plan`, placements, and the refusal of jobs that cannot fit."""

import os
import re
import shlex
import signal

import pytest
from transformers import GPT2Config, GPT2LMHeadModel

from tests.end_to_end.conftest import status_bytes

UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
WIDE = ["model={layers: 4, width: 512, heads: 4, context: 16}", "pipeline.schedule=async"]


def size(text, pattern):
    number, unit = re.search(rf"([\d.]+)(\w*B) {pattern}", text).groups()
    return float(number) * UNITS[unit]


def stage_rows(text):
    """(device, stage, layers) of the first table."""
    rows = text.split("\n\n")[1].splitlines()[1:]
    return [(int(row.split()[0]), int(row.split()[1]), " ".join(row.split()[7:])) for row in rows]


def advice(text):
    return shlex.split(re.search(r"^  ('pipeline.*)$", text, re.MULTILINE)[1])


def test_a_plan_has_each_devices_stages_and_timeline_and_writes_nothing(weighpoint):
    words = ["model.layers=5", "pipeline.layers=[1,3,1]", "pipeline.placement=[0,1,0]"]

    text = weighpoint.run("plan", "job.yaml", *words).stdout

    config = GPT2Config(vocab_size=256, n_layer=5, n_embd=16, n_head=2, n_positions=16)
    assert text.startswith(f"{GPT2LMHeadModel(config).num_parameters() / 1e3:.1f}K trainable")
    assert stage_rows(text) == [(0, 0, "0"), (0, 2, "4"), (1, 1, "1 to 3")]
    assert len(re.findall(r"^ +[01] +\d+%  [Fb.]{72}$", text.split("\n\n")[2], re.MULTILINE)) == 2
    # Two links, both ways, two micro-batches of [2, 16, 16].
    assert size(text, "between stages") == 2 * 2 * 2 * (2 * 16 * 16 * 4)
    assert not (weighpoint.folder / "run").exists()
    # No gradient goes to a stage that is frozen.
    frozen = weighpoint.run("plan", "job.yaml", *words, "model.freeze=1", "--estimate").stdout
    assert size(frozen, "between stages") == 3 / 4 * size(text, "between stages")


def test_the_advice_evens_out_bad_cuts_and_trains(weighpoint):
    words = ["model.layers=6", "model.width=128", "step_every=8"]
    bad = ["pipeline.layers=[5,1]", "pipeline.placement=[0,1]"]

    keys = advice(weighpoint.run("plan", "job.yaml", "--estimate", *words, *bad).stdout)

    assert keys == ["pipeline.layers=[3,3]", "pipeline.placement=[0,1]"]
    weighpoint.train(*words, *keys, "steps=1")


def test_a_heavy_stage_has_more_threads_unless_it_is_placed(weighpoint):
    def threads(*words):
        uneven = ["model.layers=10", "pipeline.layers=[9,1]", "threads=null"]
        text = weighpoint.run("plan", "job.yaml", "--estimate", *uneven, *words).stdout
        return [int(count) for count in re.search(r"threads +(\d+), (\d+)", text).groups()]

    (heavy, light), (share, other) = threads(), threads("pipeline.placement=[0,1]")

    assert light <= share == other <= heavy
    assert light < heavy or threads("pipeline.placement=[0,0]") == [1, 1]  # one processor


def test_a_placement_changes_no_bit(weighpoint):
    words = ["model.layers=3", "pipeline.stages=3", "pipeline.schedule=async"]
    weighpoint.train(*words)
    weighpoint.train(*words, "pipeline.placement=[0,1,0]", "out=mixed")

    plain, mixed = (weighpoint.folder / out / "model/model.safetensors" for out in ["run", "mixed"])
    assert plain.read_bytes() == mixed.read_bytes()


def test_the_needs_are_those_of_a_run(weighpoint):
    text = weighpoint.run("plan", "job.yaml", "--estimate", *WIDE, "commit_every=4").stdout

    run = weighpoint.start_training(*WIDE, "commit_every=4", until_step=10)
    workers = sum(status_bytes(weighpoint.process_id(f"--rank {rank}"), "VmHWM") for rank in (0, 1))
    run.send_signal(signal.SIGTERM)
    weighpoint.finish(run, status=1)

    assert workers == pytest.approx(size(text, "for workers"), rel=0.2)
    stored = sum(each.stat().st_size for each in (weighpoint.folder / "run/state").rglob("*.sst"))
    assert 2 * stored == pytest.approx(size(text, "for commits"), rel=0.15)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (
            ["model={layers: 200, width: 16384, heads: 2}"],
            r"needs [\d.]+TiB of RAM, and this machine",
        ),
        (
            ["model={layers: 12, width: 1024}", "steps=1e8", "commit_every=1", "keep_last=1000"],
            r"needs [\d.]+TiB on the disk of 'run', which has [\d.]+.iB free.*keep_last",
        ),
    ],
)
def test_a_job_that_cannot_fit_is_refused_before_it_starts(weighpoint, words, message):
    assert re.search(message, weighpoint.train(*words, status=2).stderr)
    assert not (weighpoint.folder / "run").exists()
    assert re.search(message, weighpoint.run("plan", "job.yaml", "--estimate", *words).stdout)


def test_a_worker_whose_stage_cannot_fit_is_refused_before_it_starts(weighpoint):
    words = ["model={layers: 200, width: 16384, heads: 2}", f"services={weighpoint.serve()[1]}"]
    refusal = weighpoint.run("worker", "job.yaml", *words, "--rank=1", status=2).stderr
    assert re.search(r"this stage needs [\d.]+TiB of RAM, and this machine", refusal)
    assert not (weighpoint.folder / "run").exists()


def test_a_gpu_has_room_for_nccl_unless_grpc_carries_all(weighpoint, emulator):
    def first_stage(*words):
        text = weighpoint.run("plan", "job.yaml", "--estimate", *words).stdout
        return size(text, r"+[\d.]+\w*B  0\n")

    apart = "pipeline.placement=[0,1]"
    plain = first_stage(apart, "pipeline.transport=grpc")
    assert first_stage(apart) > plain + 256 * UNITS["MiB"]
    assert first_stage("pipeline.placement=[0,0]") == pytest.approx(plain, rel=0.01)


def test_planning_a_huge_model_takes_little_memory(weighpoint):
    huge = "model={layers: 2, width: 16384, heads: 2}"
    process = weighpoint.start("plan", "job.yaml", "--estimate", huge)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    assert usage.ru_maxrss * UNITS["KiB"] < 4 * UNITS["GiB"]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("pipeline.placement=[0]", "for each of the 2 stages"),
        ("pipeline.placement=[0,-1]", "for each of the 2 stages"),
        ("--devices=3", "pipeline.stages is only 2"),
    ],
)
def test_wrong_placements(weighpoint, word, message):
    assert message in weighpoint.run("plan", "job.yaml", word, status=2).stderr


LOPSIDED = """
import torch
from torch import nn
from weighpoint.torch.pipeline import Task
import time

class Slow(nn.Linear):
    def forward(self, inputs):
        time.sleep(0.2)
        return super().forward(inputs)

def task():
    print("no part of the plan")
    model = nn.Sequential(Slow(4, 4), *(nn.Linear(4, 4) for _ in range(5)))
    return Task(model, torch.randn(64, 4), loss=lambda model, batch: model(batch).mean())
"""


def test_a_tasks_cuts_follow_measured_costs(weighpoint):
    (weighpoint.folder / "lopsided.py").write_text(LOPSIDED)
    (weighpoint.folder / "task.yaml").write_text("{out: run, model: {task: 'lopsided.py:task'}}")

    words = ["pipeline.cuts=[3]", "pipeline.placement=[0,0]", "--devices=2"]
    text = weighpoint.run("plan", "task.yaml", *words).stdout

    assert stage_rows(text) == [(0, 0, "0 to 2"), (0, 1, "3 to 5")]
    assert advice(text) == ['pipeline.cuts=["1"]', "pipeline.placement=[0,1]"]
