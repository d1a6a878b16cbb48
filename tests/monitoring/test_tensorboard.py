"""A run's curves, as TensorBoard's own readers see them."""

import shutil
import signal

import numpy as np
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from tests.end_to_end.ranks import Ranks, last_step
from tests.end_to_end.test_multitask import make_tasks, write_job


def expected(weighpoint):
    curves = {}
    by_step = {line["step"]: line for line in weighpoint.metrics(file="statistics.jsonl")}
    for line in weighpoint.metrics():
        figures = by_step.get(line["step"], {}) | line
        for index, stage in enumerate(figures.pop("stages", [])):
            figures |= {f"{name}/stage{index}": value for name, value in stage.items()}
        for name, value in figures.items():
            if name != "step" and value is not None:
                curves.setdefault(name, []).append((line["step"], float(np.float32(value))))
    return curves


def stored(weighpoint):
    """Every point in the files, with none of a reader's rules for dropping some."""
    curves = {}
    for path in sorted((weighpoint.folder / "run/tensorboard").iterdir()):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                curves.setdefault(value.tag, []).append((event.step, value.simple_value))
    return curves


def open_reader(weighpoint):
    return EventAccumulator(
        str(weighpoint.folder / "run/tensorboard"), {"tensors": 0}, {"scalars": 0}
    )


def shown(reader):
    reader.Reload()
    return {
        tag: [(each.step, each.tensor_proto.float_val[0]) for each in reader.Tensors(tag)]
        for tag in reader.Tags()["tensors"]
    }


def test_tasks_and_statistics_have_curves_which_a_later_start_rebuilds(weighpoint, text):
    write_job(
        weighpoint,
        text,
        make_tasks(),
        components={name: {"layers": 1} for name in ("low", "top", "b_top")},
    )
    weighpoint.train("eval_every=4")
    curves = shown(open_reader(weighpoint))
    assert curves == expected(weighpoint)
    assert {"loss", "loss/b", "val_loss/c", "lr", "idle_seconds/stage0"} <= curves.keys()

    shutil.rmtree(weighpoint.folder / "run/tensorboard")
    weighpoint.train("eval_every=4")
    assert stored(weighpoint) == curves


def test_no_point_is_doubled_or_stale_after_a_heal_and_a_resume(weighpoint):
    """The job goes back further than it then gets, so nothing overwrites what it has dropped."""
    job = "eval_every=3", "commit_every=1000000"
    ranks = Ranks(weighpoint, *job)
    ranks.start(words=["steps=4"])
    ranks.finish()
    running = open_reader(weighpoint)
    ranks.start()
    ranks.await_steps(20)
    ranks.workers[0].send_signal(signal.SIGSTOP)
    weighpoint.wait_until(lambda: len(shown(running)["loss"]) > 15)

    ranks.workers[0].kill()
    ranks.start(0)
    weighpoint.wait_until(lambda: len(list((weighpoint.folder / "run/tensorboard").iterdir())) >= 3)
    weighpoint.wait_until(lambda: len(stored(weighpoint)["loss"]) > 15)
    for worker in ranks.workers:
        worker.kill()
        worker.wait()
    shown(running)
    newest = max((weighpoint.folder / "run/tensorboard").iterdir())
    newest.write_bytes(newest.read_bytes()[:-3])

    ranks.start(words=["steps=9"])
    ranks.finish()
    assert last_step(weighpoint) == 9
    assert stored(weighpoint) == expected(weighpoint)
    assert shown(running) == shown(open_reader(weighpoint)) == expected(weighpoint)
    assert "grad_norm/stage1" in stored(weighpoint)


def test_a_job_goes_on_without_its_curves(weighpoint):
    weighpoint.train()
    shutil.rmtree(weighpoint.folder / "run/tensorboard")
    (weighpoint.folder / "run/tensorboard").write_text("in the way")
    assert "TensorBoard gets no more points" in weighpoint.train("steps=8").stderr
    assert last_step(weighpoint) == 8
