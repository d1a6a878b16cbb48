"""The suite and the benchmark's peers, as far as they go without a GPU."""

import argparse
import math
import os
import subprocess
import sys
from dataclasses import replace
from itertools import islice

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.benchmarks.gpu import models, peer, timing, training
from tests.benchmarks.gpu.rig import Failure, Rig
from tests.end_to_end.conftest import BINARIES, ROOT
from tests.gpu.suite import pieces
from tests.gpu.suite.results import Folder


@pytest.mark.parametrize("name", ["gpt2-124m", "llama-1b"])
def test_the_peers_train_the_model_that_weighpoint_gets(tmp_path, name):
    shape = training.toy(training.MODELS[name][0])
    folder = models.write_folder(shape, "cpu", tmp_path / "model")
    published = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = torch.arange(18).reshape(2, 9)
    own = models.create(shape, "cpu", torch.float32)
    own(tokens[:, :-1], tokens[:, 1:], models.rotary_turns(shape, "cpu")).backward()
    logits = published(tokens[:, :-1]).logits
    torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).backward()
    gradient = published.get_input_embeddings().weight.grad
    torch.testing.assert_close(own.tokens.weight.grad, gradient, rtol=1e-4, atol=1e-7)

    (tmp_path / "text").write_bytes(b"abc" * 20)
    trial = peer.Trial(shape, str(tmp_path / "text"), 2, 2, "cpu")
    resident, offloaded = (
        [step["loss"] for step in islice(peer.train(replace(trial, offloads=each)), 6)]
        for each in (False, True)
    )
    assert resident[-1] < resident[0] - 0.05
    assert offloaded == pytest.approx(resident, abs=0.02)


def test_weighpoint_takes_the_job_with_its_real_vocabulary(tmp_path):
    """It has rules for a large one, which a rehearsal does not meet."""
    options = argparse.Namespace(rehearse=False, micro_batch=None)
    rig = Rig(options, tmp_path, dict(os.environ), has_cuda=False, torch_device="cpu")
    real = training.MODELS["gpt2-124m"][0]
    shape = replace(training.toy(real), vocabulary=real.vocabulary, width=8)
    work = training.prepare(rig, shape, 8, 1, timing.Span(1, 0, warm_up=0))
    loss = training.time_product(work, threads=1).steps[0]["loss"]
    assert loss == pytest.approx(math.log(real.vocabulary), abs=0.2)


def test_the_models_have_their_published_sizes():
    shapes = [*(shape for shape, _ in training.MODELS.values()), training.LLAMA_3B]
    counts = [124_439_808, 1_557_611_200, 1_235_814_400, 3_212_749_824]
    assert list(map(models.count_parameters, shapes)) == counts


def test_a_run_that_fails_gives_no_figure(tmp_path):
    rig = Rig(argparse.Namespace(), tmp_path, dict(os.environ))

    def time(script):
        return timing.time_training(
            rig, ["sh", "-c", script], tmp_path, "steps", timing.Span(1, 0, 2)
        )

    with pytest.raises(timing.OutOfMemory):
        time("echo GPU 0 is out of memory; exit 1")
    step = """echo '{"seconds": %s, "loss": %s}'"""
    with pytest.raises(Failure, match="not finite"):
        time(f"for i in 1 2 3; do {step % (1, 'null')}; done >steps; exec sleep 60")
    (tmp_path / "steps").unlink()
    result = time(f"({step % (9, 1)}; {step % (9, 1)}; {step % (2, 1)}) >steps; exec sleep 60")
    assert (result.step_seconds, result.peak_bytes, result.idle_share) == (2, None, None)


def test_the_summary_tells_what_became_of_each_piece(tmp_path):
    def piece(name, script, limit=60, **fields):
        return pieces.Piece("c", name, ["sh", "-c", script], limit, **fields)

    skip = "echo no second GPU; echo '[  SKIPPED ] test_b'"
    listed = [
        piece("good", f"echo '[       OK ] test_a'; {skip}"),
        piece("idle", skip),
        piece("bad", "echo the cause; exit 2"),
        piece("slow", "sleep 60", limit=0.1),
        piece("barred", "exit 1", obstacle="a reason"),
        piece("later", "true"),
    ]
    folder = Folder(tmp_path)
    states = [folder.run(each, dict(os.environ), tmp_path, "a host").state for each in listed[:-1]]
    assert states == ["passed", "skipped", "FAILED", "TIMED OUT", "skipped"]
    summary = folder.summarize(listed).read_text()
    for part in "1 passed, 1 skipped; no second GPU", "the cause", "a reason", "later | not run":
        assert part in summary


def test_all_kinds_of_tests_are_found_and_missing_packages_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    found = {
        each.name: each for each in pieces.choose(pieces.list_pieces(BINARIES, False), ["tests"])
    }
    assert {"update_test", "memcheck-update_test", "torch-test_delay"} <= found.keys()
    assert "emulator_test" not in found  # compute-sanitizer fails a program that calls no CUDA
    assert found["end_to_end-test_gpu"].obstacle == "this Python lacks transformers"
    assert found["gpu-test_service"].obstacle == ""


def test_without_a_gpu_nothing_counts_as_passed(tmp_path):
    command = [sys.executable, "-m", "tests.gpu.suite", "--out", tmp_path]
    variables = {**os.environ, "WEIGHPOINT_BIN": str(BINARIES), "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert result.returncode == 1 and "nothing was run" in result.stderr
    assert "passed" not in (tmp_path / "summary.md").read_text()
