"""Durability by step: what the log brings back after kill -9, and what it costs on the disk."""

import contextlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import weighpoint
from tests.faults.traps import Traps
from tests.services.samples import (
    ADAMW,
    assert_equal,
    assert_same_state,
    counter,
    filled,
    level,
    noise,
    refused,
    wait_until,
)


@contextlib.contextmanager
def crashing(server, seed, times):
    """Kills the service at random moments, and yields a function that says if it is at it still."""

    def crash():
        draw = random.Random(seed)
        for _ in range(times):
            time.sleep(draw.uniform(0, 0.3))
            server.crash()

    thread = threading.Thread(target=crash)
    thread.start()
    try:
        yield thread.is_alive
    finally:
        thread.join()


def varied_step(part, number):
    """Uses, in turn, everything that decides a step."""
    draw = random.Random(number)
    gradient = noise(number)
    options = {"divisor": draw.choice([None, 3]), "wire": draw.choice([None, "bf16"])}
    if draw.random() < 0.3:
        options["rates"] = [draw.random() / 100]
    if draw.random() < 0.1:
        options["optimizer"] = {**ADAMW, "betas": [draw.uniform(0.5, 0.9), 0.99]}
    if draw.random() < 0.5:
        options["stash"] = part.pull(ahead=2, stash=True).stash
    for name in draw.sample(["w", "b"], draw.randrange(3)):
        part.push({name: gradient[name] / 2})
    if draw.random() < 0.1:
        gradient["b"][-1] = np.inf
    carried = {name: gradient[name] for name in draw.sample(["w", "b"], draw.randrange(3))}
    result = part.step(carried or None, **options)
    return result.version, repr(result.grad_norm), result.gap, result.skipped, result.rate


def test_a_loop_runs_on_through_crashes_to_the_same_bits(server, service):
    settings = {"lr_schedule": {"type": "inverse_sqrt", "warmup_steps": 4}, "clip_norm": 50}
    part = service.create("part", noise(0), ADAMW, gap_aware=True, **settings)
    answers = []
    with crashing(server, seed=1, times=12) as is_crashing:
        while is_crashing():
            answers.append(varied_step(part, len(answers)))
            time.sleep(0.005)

    calm = service.create("calm", noise(0), ADAMW, gap_aware=True, durability="commit", **settings)
    assert answers == [varied_step(calm, number) for number in range(len(answers))]
    assert_same_state(part.get_state(), calm.get_state())


@pytest.mark.parametrize("independent", [False, True])
def test_no_gradient_of_several_writers_is_lost_or_applied_twice(server, independent):
    writers, steps = 3, 40
    with weighpoint.connect(server.address) as service:
        counter(service, durability="step", independent=independent, max_staleness=1000)

        def write(number):
            part = service.open("part", contributor=number, contributors=writers)
            for _ in range(steps):
                part.push(filled(1))
                part.step(filled(10**number))
                time.sleep(0.02)

        with crashing(server, seed=2, times=6), ThreadPoolExecutor(writers) as threads:
            list(threads.map(write, range(writers)))
        view = service.open("part").pull()
    assert level(view) == -steps * (writers + 111)
    assert view.version == steps * (writers if independent else 1)


def test_waiting_pushes_and_stashes_survive_unless_they_were_dropped(server, service):
    part = counter(service, durability="step", window=1)
    view = part.pull(stash=True)
    part.push(filled(8))
    part.refresh()
    part.push(filled(1))
    part.push(filled(2), step=2)
    part.commit()
    server.crash()
    assert level(part.step(pull=True).weights) == -1
    assert_equal(part.pull(from_stash=view.stash), view)
    server.restart()
    assert level(part.step(stash=view.stash, pull=True).weights) == -3


def test_a_rewind_and_a_deletion_end_the_log(server, service):
    part = counter(service, durability="step")
    part.commit(keep=True)
    part.step(filled(1))
    part.push(filled(2))
    part.rewind(0)
    server.crash()
    part.step(filled(4))
    server.crash()
    assert level(part.pull()) == -4
    service.delete("part")
    counter(service, durability="step")
    server.crash()
    assert level(service.open("part").pull()) == 0


def store_bytes(server):
    with contextlib.suppress(FileNotFoundError):
        return sum(path.stat().st_size for path in (server.runner.folder / "store").rglob("*"))
    return float("inf")


def test_the_disk_levels_off(server):
    shapes = {"w": (1_000_000,)}
    with weighpoint.connect(server.address) as service:
        part = service.create("part", noise(0, shapes), ADAMW)
        gradient = noise(1, shapes)
        for steps in [1] * 14 + [33]:  # it comes to rest with each length of log
            for _ in range(steps):
                part.step(gradient)
            wait_until(lambda: store_bytes(server) <= 3 * part.describe().state_bytes)
        expected = part.get_state()
        server.crash()
        assert_same_state(part.get_state(), expected)


def test_a_full_log_is_emptied_although_no_step_follows(serve, tmp_path):
    shapes = {"w": (1_000_000,)}
    traps = Traps(tmp_path)
    server = serve(env=traps.environment)
    with weighpoint.connect(server.address) as service, ThreadPoolExecutor(1) as thread:
        part = service.create("part", noise(0, shapes), ADAMW, manual_commits=True)
        gradient = noise(1, shapes)
        for _ in range(5):
            part.step(gradient)
        traps.set("step.logged")  # six gradients are twice the state
        last = thread.submit(part.step, gradient)
        server.process.wait()
        server.start()
        assert last.result().version == 6
        wait_until(lambda: store_bytes(server) <= 2 * part.describe().state_bytes)


def test_a_call_gives_up_on_a_service_that_stays_away(server):
    with weighpoint.connect(server.address, reconnect=0.2) as service:
        part = counter(service, durability="step")
        server.kill()
        with refused(weighpoint.Unavailable, "cannot reach"):
            part.step(filled(2))
        server.start()
        wait_until(lambda: reachable(service))
        assert level(part.step(filled(2), pull=True).weights) == -2


def test_memory_can_be_had_while_the_service_is_away(server):
    with weighpoint.connect(server.address) as service:
        part = counter(service, durability="step")
        server.kill()
        gradient = part.buffer()
        gradient.flat[:] = 1
        server.start()
        assert level(part.step(gradient, pull=True).weights) == -1
        assert server.shared_regions() > 0


def reachable(service):
    with contextlib.suppress(weighpoint.Unavailable):
        return service.list()
    return False
