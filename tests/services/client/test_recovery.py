"""Calls that are cut off: no gradient counts twice, in part, or is dropped in silence."""

import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import weighpoint
from tests.services.samples import SGD, counter, filled, level, refused


@pytest.fixture
def relayed(relay, shared_memory):
    with weighpoint.connect(
        relay.address, reconnect=None, shared_memory=shared_memory, timeout=60
    ) as service:
        yield service


def lose_answer(relay, call):
    relay.breaks_at_answer = True
    with refused(weighpoint.Unavailable, "may have counted"):
        call()
    relay.mend()


def warm_counter(service, **options):
    """At version 1, with its memory shared, so that the next request is the next call's own."""
    part = counter(service, **options)
    part.step(filled(0), pull=True)
    return part


def test_connections_share_no_socket(relay):
    """Or a new one would wait out the pause that gRPC makes after another's failure."""
    with weighpoint.connect(relay.address), weighpoint.connect(relay.address):
        assert len(relay.links) == 4  # each has one to either side


@pytest.mark.parametrize("independent", [False, True])
def test_a_repeat_after_a_lost_answer_counts_once(relay, relayed, independent):
    part = warm_counter(relayed, independent=independent, max_staleness=9)
    lose_answer(relay, lambda: part.push(filled(1)))
    part.push(filled(1))
    part.push(filled(1))
    lose_answer(relay, lambda: part.step(filled(10)))
    result = part.step(filled(10), pull=True)
    assert (result.version, level(result.weights)) == (2, -12)
    assert result.grad_norm > 0
    part.push(filled(100))
    lose_answer(relay, part.step)
    assert part.step().version == 3
    assert level(part.step(filled(1000), pull=True).weights) == -1112


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("ending", ["crash", "restart"])
def test_a_lost_answer_is_known_after_a_restart(server, relay, relayed, independent, ending):
    part = warm_counter(relayed, durability="step", independent=independent, max_staleness=9)
    lose_answer(relay, lambda: part.step(filled(10)))
    getattr(server, ending)()
    result = part.step(filled(10), pull=True)
    assert (result.version, level(result.weights)) == (2, -10)
    assert result.grad_norm > 0


def test_going_on_after_a_lost_answer_is_refused_once(relay, relayed):
    part = warm_counter(relayed)
    lose_answer(relay, lambda: part.push(filled(1)))
    with refused(weighpoint.Conflict, "the push that was cut off did count"):
        part.push(filled(10))
    assert level(part.step(filled(10), pull=True).weights) == -11


def test_a_caller_who_knows_may_go_on(relay, relayed):
    part = warm_counter(relayed)
    lose_answer(relay, lambda: part.push(filled(1)))
    assert part.settle()
    lose_answer(relay, lambda: part.step(filled(1)))
    assert part.pull().version == 2
    assert level(part.step(filled(10), pull=True).weights) == -12
    assert not part.settle()


def test_a_pull_in_between_does_not_make_the_repeat_count(relay, relayed):
    part = warm_counter(relayed)
    lose_answer(relay, lambda: part.step(filled(1)))
    assert part.pull().version == 2
    assert part.step(filled(1)).version == 2


def test_a_lost_answer_that_is_long_forgotten_is_not_applied_again(server, relay, relayed, service):
    part = warm_counter(relayed)
    lose_answer(relay, lambda: part.step(filled(1)))
    other = service.open("part")
    for _ in range(10):
        other.step(filled(0))
    with refused(weighpoint.Conflict, "no longer knows"):
        part.step(filled(1))
    part.refresh()
    assert level(part.pull()) == -1


@pytest.mark.parametrize("method", ["push", "step"])
def test_a_stream_that_breaks_changes_nothing(relay, method):
    ones = {"w": np.ones(2_000_000, np.float32)}
    with weighpoint.connect(relay.address, reconnect=None, shared_memory=False) as service:
        part = service.create("part", {"w": 0 * ones["w"]}, SGD, durability="commit")
        relay.request_bytes = 7_000_000
        with refused(weighpoint.Unavailable, "may have counted"):
            getattr(part, method)({"w": 10 * ones["w"]})
        relay.mend()
        result = part.step(ones, pull=True)
        assert (result.version, level(result.weights)) == (1, -1)


def test_a_step_that_times_out_is_taken_back_at_once(service):
    part, other = counter(service, contributors=2), service.open("part", contributor=1)
    with refused(weighpoint.Timeout, "the step did not count: no answer from"):
        part.step(filled(1), timeout=0.05)
    other.push(filled(10))
    assert level(part.step(filled(100), pull=True).weights) == -110


def test_a_stalled_service_and_a_buffer_that_is_used_again(server, service):
    part = warm_counter(service)
    server.stall()
    with refused(weighpoint.Timeout, "may have counted"):
        part.step(filled(1), pull=True, timeout=0.05)
    server.process.send_signal(signal.SIGCONT)
    zeros = part.buffer()
    assert level(part.step(filled(1), pull=True).weights) == -1
    assert level(zeros) == 0


@pytest.mark.parametrize("method", ["pull", "step", "turn"])
def test_ctrl_c_ends_a_waiting_call(service, method):
    part, other = counter(service, contributors=2), service.open("part", contributor=1)
    main = threading.get_ident()
    with ThreadPoolExecutor(1) as threads:
        if method == "turn":
            waiting = threads.submit(part.step, filled(100))
            time.sleep(0.1)
        threading.Timer(0.1, signal.pthread_kill, (main, signal.SIGINT)).start()
        started = time.monotonic()
        with pytest.raises(KeyboardInterrupt):
            part.pull(version=5) if method == "pull" else part.step(filled(1))
        assert time.monotonic() - started < 30  # half of the call's timeout
        other.push(filled(10))
        waiting.result() if method == "turn" else part.step(filled(100))
    assert level(part.pull()) == -110


def test_a_signal_during_a_step_that_goes_through_still_allows_the_repeat(server, service):
    def interrupt(*_):
        raise KeyboardInterrupt

    part = warm_counter(service)
    previous = signal.signal(signal.SIGUSR1, interrupt)
    main = threading.get_ident()
    server.stall()

    def meddle():
        signal.pthread_kill(main, signal.SIGUSR1)
        server.process.send_signal(signal.SIGCONT)

    threading.Timer(0.06, meddle).start()
    with pytest.raises(KeyboardInterrupt):
        part.step(filled(1))
    signal.signal(signal.SIGUSR1, previous)
    assert level(part.step(filled(1), pull=True).weights) == -1


def test_closing_ends_the_calls_of_other_threads(service):
    part = counter(service)
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(part.pull, version=5)
        time.sleep(0.05)
        service.close()
        for call in waiting.result, part.pull, service.list:
            with refused(weighpoint.Unavailable, "is closed"):
                call()


@pytest.mark.parametrize("durability", ["step", "commit"])
def test_a_store_from_a_backup_gives_no_older_weights_in_silence(server, service, durability):
    part = counter(service, durability=durability)
    store, backup = (server.runner.folder / name for name in ("store", "backup"))
    part.step(filled(1))
    server.process.terminate()
    server.runner.finish(server.process)
    shutil.copytree(store, backup)
    server.start()
    part.step(filled(1))
    server.kill()
    shutil.rmtree(store)
    backup.rename(store)
    server.start()

    with pytest.raises(weighpoint.Conflict, match=r"the client is at version 2: .* version 1"):
        part.pull()
    part.refresh()
    assert level(part.pull()) == -1
