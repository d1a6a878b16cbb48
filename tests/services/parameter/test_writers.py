"""Several writers: sums, windows, generations and independent steps."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import weighpoint
from tests.services.samples import SGD, counter, filled, level, refused


def test_the_sum_is_in_contributor_order_whatever_the_arrival(service):
    values = np.array([1e8, 1, -1e8, 3], np.float32)  # in this order the 1 is rounded away
    for index, order in enumerate(itertools.permutations(range(4))):
        part = service.create(str(index), filled(0), SGD, durability="commit")
        for contributor in order:
            service.open(part.name, contributor=contributor).push(filled(values[contributor]))
        assert level(part.step(expected_pushes=4, pull=True).weights) == -3


def test_contributors_that_all_step_get_one_step(service):
    counter(service)

    def work(rank):
        part = service.open("part", contributor=rank, contributors=3)
        seen = []
        for _ in range(20):
            part.push(filled(1, "w") if rank else {})
            result = part.step(filled(rank, "b"), pull=True)
            seen.append((result.version, result.weights["w"][0, 0], result.weights["b"][0]))
        return seen

    expected = [(step, -2 * step, -3 * step) for step in range(1, 21)]
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(work, range(3))) == [expected] * 3


def test_too_many_pushes_and_a_contributor_that_is_taken(service):
    part = counter(service)
    part.push(filled(1))
    successor = service.open("part")
    with refused(weighpoint.Conflict, "give each writer its own number"):
        successor.push(filled(2))
    with refused(weighpoint.Conflict, "expects 1 pushes, but has 2"):
        part.step(filled(4), expected_pushes=1)
    with refused(weighpoint.Invalid, "must state expected_pushes"):
        service.open("part", contributor=1, contributors=2).step()
    successor.refresh()
    assert level(successor.step(filled(8), pull=True).weights) == -8


def test_a_reader_that_refreshes_leaves_the_pushes(service):
    part = counter(service)
    part.push(filled(1))
    service.open("part").refresh()
    assert level(part.step(pull=True).weights) == -1


def test_early_pushes_are_held_within_the_window(service):
    part = counter(service, window=2)
    part.push(filled(100), step=3)
    part.push(filled(10), step=2)
    with refused(weighpoint.Conflict, "for step 4, but the next step is 1"):
        part.push(filled(1000), step=4)
    levels = [level(part.step(filled(1), pull=True).weights) for _ in range(3)]
    assert levels == [-1, -12, -113]


def test_a_late_writer_is_refused_until_it_has_pulled(service):
    part, late = counter(service), service.open("part", contributor=1)
    part.step(filled(1))
    with refused(weighpoint.Conflict, "for step 1, but the next step is 2"):
        late.step(filled(10))
    late.pull()
    assert level(late.step(filled(100), pull=True).weights) == -101


def test_a_new_generation_shuts_out_writers_from_before(service):
    part, other = counter(service), service.open("part", contributor=1)
    other.push(filled(1))
    part.rewind()
    assert part.generation > other.generation
    for call in lambda: other.push(filled(2)), other.step, other.pull, other.commit:
        with refused(weighpoint.Conflict, "was rewound, loaded or restarted"):
            call()
    other.refresh()
    assert level(other.step(filled(4), pull=True).weights) == -4


def test_a_namesake_is_another_component(service):
    old = counter(service)
    service.delete("part")
    with refused(weighpoint.NotFound, "'part'"):
        old.pull()
    counter(service)
    with refused(weighpoint.Conflict, "generation"):
        old.step(filled(1))


def test_pulls_wait_for_versions_and_never_mix_them(service):
    size = 1_000_003
    part = service.create("part", {"w": np.zeros(size)}, SGD, durability="commit")

    def read():
        reader = service.open("part")
        for version in range(1, 31):
            view = reader.pull(at_least=version)
            assert view.version >= version
            assert view["w"].min() == view["w"].max() == -view.version

    with ThreadPoolExecutor(2) as threads:
        readers = [threads.submit(read) for _ in range(2)]
        for _ in range(30):
            part.step({"w": np.ones(size, np.float32)})
        for reader in readers:
            reader.result()
    with refused(weighpoint.NotFound, "no declared stash of version 3"):
        part.pull(version=3)


def test_independent_writers_step_on_their_own_within_the_bound(service):
    fast = counter(service, independent=True, max_staleness=2)
    slow = service.open("part")
    slow.push(filled(100))
    assert [level(fast.step(filled(1), pull=True).weights) for _ in range(2)] == [-1, -2]
    assert slow.step().version == 3
    with refused(weighpoint.Conflict, "of version 0, but the component is at version 3"):
        slow.step(filled(1000))
    slow.pull()
    assert level(slow.step(filled(10), pull=True).weights) == -112


def test_a_pull_does_not_freshen_an_earlier_push(service):
    fast, slow = counter(service, independent=True), service.open("part")
    slow.push(filled(100))
    fast.step(filled(1))
    slow.pull()
    with refused(weighpoint.Conflict, "max_staleness is 0"):
        slow.step()
    slow.refresh()
    assert level(slow.step(filled(10), pull=True).weights) == -11


def test_many_independent_writers_lose_no_step(service):
    part = counter(service, independent=True, max_staleness=1000)

    def work(_):
        own = service.open("part")
        return [own.step(filled(1)).version for _ in range(25)]

    with ThreadPoolExecutor(4) as threads:
        assert sorted(itertools.chain(*threads.map(work, range(4)))) == list(range(1, 101))
    assert level(part.pull()) == -100
