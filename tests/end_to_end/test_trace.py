"""The spans that ranks record, as `weighpoint report --trace` gives them."""

import itertools
import json
import signal
from collections import defaultdict

import pytest

from tests.end_to_end.ranks import Ranks, outcome


def read_trace(weighpoint):
    """The spans by (process, thread), under their names. Those of a thread must not overlap."""
    weighpoint.run("report", "run", "--trace=trace.json")
    events = json.loads((weighpoint.folder / "trace.json").read_text())["traceEvents"]
    names = {each["tid"]: each["args"]["name"] for each in events if each["ph"] == "M"}
    by_id, by_name = defaultdict(list), defaultdict(list)
    for each in (each for each in events if each["ph"] == "X"):
        by_id[each["tid"]].append(each)
        by_name[names[each["pid"]], names[each["tid"]]].append(each)
    for spans in by_id.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-3 for a, b in itertools.pairwise(spans))
    return by_name


def find(trace, process, thread, *names):
    (spans,) = (each for key, each in trace.items() if process in key[0] and key[1] == thread)
    return [each for each in spans if each["name"] in names]


def details(spans, name):
    return [each["args"][name] for each in spans]


@pytest.mark.parametrize("schedule", ["sync", "async"])
def test_the_trace_has_all_work_in_the_order_of_its_causes(weighpoint, schedule):
    weighpoint.train(f"pipeline.schedule={schedule}", "commit_every=4")
    trace = read_trace(weighpoint)

    statistics = weighpoint.metrics(file="statistics.jsonl")
    forwards, backwards = (
        [find(trace, f"stage {stage}", "stage", name) for stage in range(2)]
        for name in ("forward", "backward")
    )
    for way in zip(*forwards, *reversed(backwards), strict=True):
        assert all(a["ts"] + a["dur"] <= b["ts"] + 5 for a, b in itertools.pairwise(way))
    for stage in range(2):
        rank, own = f"stage {stage}", forwards[stage]
        assert details(own, "micro_batch") == list(range(12))
        assert details(backwards[stage], "version") == details(own, "version")
        behind = [batch // 2 - version for batch, version in enumerate(details(own, "version"))]
        assert sum(behind) / 2 == sum(line["stages"][stage]["staleness"] for line in statistics)
        pulled = find(trace, rank, "fetcher", "pull")
        assert set(details(pulled, "version")) >= set(details(own, "version"))
        steps = find(trace, rank, "stepper", "step", "step and commit")
        steps = [each for each in steps if each["args"]["component"] == f"stage{stage}"]
        assert details(steps, "version") == details(steps, "step") == [1, 2, 3, 4, 5, 6]
        assert [each["args"]["step"] for each in steps if "commit" in each["name"]] == [4]
        assert set(details(find(trace, rank, "stage", "commit"), "step")) == {6}
        assert details(find(trace, rank, "stage", "evaluate"), "held_out_batch") == [0, 1]
    assert find(trace, "stage 0", "stage", "wait for gradient")


def test_the_trace_keeps_the_newest_spans_in_bounded_room(weighpoint):
    weighpoint.train("micro_batch=1", "step_every=100", "pipeline.stages=1", "steps=90")
    (path,) = (weighpoint.folder / "run/trace").iterdir()
    assert path.stat().st_size < 2**20 + 1000
    batches = details(find(read_trace(weighpoint), "stage 0", "stage", "forward"), "micro_batch")
    assert batches == list(range(batches[0], 9000)) and 0 < batches[0] < 8000

    # Damage costs only the spans that it hits.
    content = bytearray(path.read_bytes())
    content[5000:5100] = b"\xff" * 100
    path.write_bytes(content[:-10])
    left = details(find(read_trace(weighpoint), "stage 0", "stage", "forward"), "micro_batch")
    assert set(left) <= set(batches) and len(left) >= len(batches) - 4

    for steps in (91, 92):
        weighpoint.train("micro_batch=1", "step_every=100", "pipeline.stages=1", f"steps={steps}")
    assert len(list(path.parent.iterdir())) == 2 and not path.exists()


def test_a_job_that_cannot_record_gives_the_same_bits(weighpoint):
    weighpoint.train("out=recorded")
    ranks = Ranks(weighpoint)
    (weighpoint.folder / "run/events.jsonl").mkdir(parents=True)
    (weighpoint.folder / "run/trace").touch()
    ranks.start(words=[])
    assert all("no trace" in each for each in ranks.finish())
    assert outcome(weighpoint) == outcome(weighpoint, "recorded")


def test_a_replaced_worker_changes_nothing_of_its_successors(weighpoint):
    def read_files():
        paths = [
            *(weighpoint.folder / "run/trace").iterdir(),
            weighpoint.folder / "run/events.jsonl",
        ]
        return {path: path.read_bytes() for path in paths}

    ranks = Ranks(weighpoint, "commit_every=5")
    ranks.start()
    ranks.await_steps(10)
    weighpoint.wait_until(lambda: list(weighpoint.folder.glob("run/trace/rank1-*")))
    (own,) = weighpoint.folder.glob("run/trace/rank1-*")
    replaced = ranks.workers[1]
    replaced.send_signal(signal.SIGSTOP)
    ranks.start(1)
    ranks.await_steps(20)
    for worker in ranks.workers:
        worker.terminate()
    ranks.finish(status=1)
    before = read_files()

    replaced.terminate()
    replaced.send_signal(signal.SIGCONT)
    weighpoint.finish(replaced, status=1)

    assert read_files() | {own: None} == before | {own: None}
    assert any(f"(process {ranks.workers[1].pid})" in name for name, _ in read_trace(weighpoint))
