"""Prometheus metrics of real processes, against what each test has made them do."""

import math
import os
import signal
import socket
import time
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import weighpoint as wp
from tests.end_to_end.ranks import Ranks, last_step
from tests.monitoring.scraping import ANY_PORT, Page, await_page, fetch, free_port, url_of

CREATE, STEP = (f"weighpoint.v1.Parameters/{name}" for name in ("Create", "Step"))
SIZE = 8192
ONES = {"w": np.ones(SIZE, np.float32)}
SGD = {"type": "sgd", "lr": 0.5}
AWKWARD = 'a"b\\c\n} 1\nweighpoint_forged{größe="'


def serve(weighpoint, *words, **options):
    process, address = weighpoint.serve(ANY_PORT, *words, **options)
    return address, url_of(process)


@pytest.mark.parametrize("transport", ["socket", "shared_memory"])
def test_a_service_counts_what_it_did(weighpoint, transport):
    began = time.time()
    address, url = serve(weighpoint, "--memory=64M")
    with wp.connect(address, shared_memory=transport == "shared_memory") as service:
        part = service.create(AWKWARD, ONES, SGD, durability="commit")
        before = await_page(
            weighpoint, url, lambda now: now.all("server_call_seconds_count", method=CREATE) == [1]
        )
        old = part.pull(stash=True)
        part.step({"w": ONES["w"] * math.nan})
        part.commit()
        part.step(ONES)
        part.step({"w": 2 * ONES["w"]}, stash=old.stash, keep_stash=True)
        with pytest.raises(wp.NotFound):
            service.open("absent")

        page = await_page(
            weighpoint, url, lambda now: now.all("server_call_seconds_count", method=STEP) == [3]
        )
        page.check("service", "component", "server", "sent", "received", but=["service_following"])
        expected = {"version": 3, "durable_version": 1, "skipped_steps_total": 1, "stashes": 1}
        expected |= {"stash_bytes": 4 * SIZE, "parameters": SIZE, "step_seconds_count": 3}
        expected |= {"staleness_steps": 2, "gradient_norm": 2 * SIZE**0.5, "gap": 0.5 * SIZE**0.5}
        found = {name: page(f"component_{name}", component=AWKWARD) for name in expected}
        assert found == pytest.approx(expected)
        for name, tensors in ("sent_bytes_total", 1), ("received_bytes_total", 3):
            wanted = before(name, transport=transport) + tensors * 4 * SIZE
            await_page(weighpoint, url, lambda now: now(name, transport=transport) == wanted)  # noqa: B023
        assert page("server_call_failures_total", code="not_found") == 1
        assert 0 < page("component_step_seconds_sum") < time.time() - began
        assert began <= page("process_start_time_seconds") <= time.time()
        assert page("service_memory_budget_bytes") == 64 << 20
        assert page("service_store_bytes") > 4 * SIZE
        disk = os.statvfs(weighpoint.folder)
        assert page("service_disk_bytes") == disk.f_blocks * disk.f_frsize

        service.delete(AWKWARD)
        assert "weighpoint_component" not in fetch(url)


def test_a_scrape_does_not_wait_for_a_step_nor_a_step_for_a_scraper(weighpoint):
    address, url = serve(weighpoint)
    port = int(url.split(":")[-1].split("/")[0])
    with (
        wp.connect(address, shared_memory=False) as first,
        wp.connect(address) as second,
        socket.create_connection(("127.0.0.1", port)) as slow,
        ThreadPoolExecutor() as threads,
    ):
        slow.sendall(b"GET /metr")
        part = first.create("part", ONES, SGD)
        waiting = threads.submit(part.step, ONES, expected_pushes=2, timeout=60)
        page = await_page(
            weighpoint, url, lambda now: max(now.all("received_bytes_total")) >= 8 * SIZE
        )
        assert page("component_version") == 0
        second.open("part", contributor=1).push(ONES)
        assert waiting.result().version == Page(url)("component_version") == 1


def test_a_replica_that_is_away_falls_behind(weighpoint):
    address, url = serve(weighpoint)
    replica, _ = weighpoint.serve(ANY_PORT, "--follow", address, data="replica")
    with wp.connect(address) as service:
        part = service.create("part", ONES, SGD)
        part.step(ONES)
        await_page(weighpoint, url, lambda now: now.all("copy_lag_steps") == [0])
        await_page(weighpoint, url, lambda now: now.all("copy_healthy") == [1])
        following = await_page(weighpoint, url_of(replica), lambda now: now("service_following"))
        following.check("service")
        replica.kill()
        replica.wait()
        part.step(ONES)
        part.step(ONES)
        page = await_page(weighpoint, url, lambda now: now("copy_healthy") == 0)
    assert page("copy_lag_steps") == 2
    page.check("copy")


def test_train_shows_all_its_processes_and_their_restarts(weighpoint):
    training = weighpoint.start_training(ANY_PORT, "eval_every=2", "gap_every=1", until_step=8)
    url = url_of(training)
    await_page(weighpoint, url, lambda now: len(now.all("worker_gap")) == 2)
    weighpoint.signal("--rank 0", "STOP")

    def is_at_rest(now):
        if now.all("process_up") != [1, 0, 1]:
            return False
        spent = now("worker_busy_seconds_total") + now("worker_idle_seconds_total")
        counts = {
            now("job_tokens_total") / 64,
            now("worker_step_seconds_count"),
            now("worker_step"),
        }
        return len(counts) == 1 and now("worker_step_seconds_sum") == pytest.approx(spent, rel=1e-3)

    page = await_page(weighpoint, url, is_at_rest)
    weighpoint.wait_until(
        lambda: (
            page("job_validation")
            in [pytest.approx(line.get("val_loss")) for line in weighpoint.metrics()]
        )
    )
    assert page("worker_final_step") == 1e8

    weighpoint.signal("--rank 0", "KILL")
    page = await_page(
        weighpoint,
        url,
        lambda now: len(now.all("worker_gap")) == 2 and now.all("process_up") == [1, 1, 1],
    )
    assert page.all("process_restarts_total") == [0, 1, 0]
    assert page("worker_heals_total", process="stage 1") >= 1
    assert page("component_version", process="service", component="run/stage0") >= 0
    assert page("client_call_seconds_count", process="stage 1", method=STEP) >= 8
    page.check("process", "worker", "client", "job", but=["job_task_loss", "job_examples_total"])


def test_a_waiting_worker_has_the_figures_of_its_last_step(weighpoint):
    ranks = Ranks(weighpoint, "pipeline.schedule=sync", "optimizer.lr=0.003")
    ranks.start(words=["steps=1e8", ANY_PORT])
    url = url_of(ranks.workers[1])
    ranks.await_steps(3)
    ranks.workers[0].send_signal(signal.SIGSTOP)

    def agrees(page):
        last = weighpoint.metrics()[-1]
        return (page("worker_step"), page("job_loss")) == pytest.approx(
            (last["step"], last["loss"])
        )

    page = await_page(weighpoint, url, agrees)
    assert page("worker_step") >= 3 and last_step(weighpoint) >= 3
    assert page("worker_learning_rate") == pytest.approx(0.003)
    assert page("worker_staleness_steps") == page("worker_skipped_steps_total") == 0


def test_a_launchers_ranks_take_ports_in_turn(weighpoint):
    address, port = weighpoint.serve()[1], free_port()
    words = "worker", "job.yaml", f"services={address}", f"--metrics=127.0.0.1:{port - 1}"
    worker = weighpoint.start(*words, env={"RANK": "1", "LOCAL_RANK": "1"})
    assert url_of(worker) == f"http://127.0.0.1:{port}/metrics"


def test_a_served_stage_has_metrics(weighpoint):
    words = "out=run", "model={layers: 1, width: 16, heads: 2, context: 8}", "pipeline.stages=1"
    worker = weighpoint.start("worker", *words, "--serve", "--listen=127.0.0.1:0", ANY_PORT)
    assert worker.stdout.readline().startswith("listening on")
    page = Page(url_of(worker))
    page.check("module")
    assert page("module_batches_total") == page("component_version") == 0


@pytest.mark.parametrize(
    "line",
    ["serve --data store --listen 127.0.0.1:0", "train job.yaml", "worker job.yaml --rank 0"],
)
def test_a_taken_or_wrong_address_is_refused_before_anything_is_made(weighpoint, line):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        words = [*line.split(), *[f"services={address}"] * line.startswith("worker"), "--metrics"]
        message = weighpoint.run(*words, address, status=1).stderr
        assert f"--metrics: cannot listen on {address}: Address already in use" in message
        assert "--metrics must be HOST:PORT" in weighpoint.run(*words, "9090", status=2).stderr
    assert sorted(os.listdir(weighpoint.folder)) == ["job.yaml", "text.txt"]


def test_only_the_metrics_are_served(weighpoint):
    _, url = serve(weighpoint)
    with pytest.raises(urllib.error.HTTPError, match="404"):
        fetch(url + "/more")
    with pytest.raises(urllib.error.HTTPError, match="405"):
        fetch(url, method="DELETE")
