"""Random calls to a service and its peer under faults, each checked against the model."""

import contextlib
import random
import resource
import shutil
import threading
import time
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import weighpoint
from tests.end_to_end.conftest import TIMEOUT_SECONDS, Weighpoint
from tests.faults.model import OPTIMIZER, Model, Version
from tests.faults.traps import Traps
from tests.services.conftest import Server
from tests.services.relay import Relay

# Records of over 1 MiB go into files of their own, and smaller ones through RocksDB's log.
COMPONENTS = {"small": (5000, "step"), "bulk": (270_000, "step"), "unlogged": (140_000, "commit")}
CALLS = {"step": 6, "push": 3, "commit": 2, "rewind": 1}
MOST_CALLS_TO_A_FAULT = 1000


def connect(address, **options):
    return weighpoint.connect(address, reconnect=None, timeout=TIMEOUT_SECONDS, **options)


def answers(service):
    """The first call after a break may still take the old connection."""
    with contextlib.suppress(weighpoint.Unavailable):
        return service.list() is not None


class Victim(Server):
    def __init__(self, folder, *options):
        folder.mkdir()
        self.traps = Traps(folder)
        super().__init__(folder, "--threads=1", *options, env=self.traps.environment)
        self.service = connect(self.address)

    def read_version(self, name):
        with contextlib.suppress(weighpoint.NotFound):
            return Version.read(self.service.open(name))

    @contextlib.contextmanager
    def killed_within(self, seconds):
        timer = threading.Timer(seconds, self.process.kill)
        timer.start()
        yield
        timer.join()


@dataclass
class Subject:
    name: str
    is_durable: bool
    part: weighpoint.Component
    model: Model
    copy: Model | None = None  # on the peer


@dataclass
class Interruption:
    """A call that failed, and the model if it counted all the same."""

    subject: Subject
    call: str
    arguments: list
    if_counted: Model
    error: weighpoint.Error


class Campaign:
    def __init__(self, folder, seed, stack, *options):
        self.folder = folder
        self.random = random.Random(seed)
        self.noise = np.random.default_rng(seed)
        self.counts = Counter()
        self.main, self.peer = (Victim(folder / name, *options) for name in ("main", "peer"))
        for victim in self.main, self.peer:
            stack.callback(victim.runner.close)
        self.relay = stack.enter_context(Relay(self.main.address))
        self.subjects = [self.create(stack, name, *rest) for name, rest in COMPONENTS.items()]

    def create(self, stack, name, size, durability):
        model = Model.of_zeros(size)
        service = stack.enter_context(connect(self.relay.address, shared_memory=name == "bulk"))
        weights = {"w": model.present.weights}
        part = service.create(name, weights, OPTIMIZER, durability=durability, commit=True)
        return Subject(name, durability == "step", part, model)

    def call(self, subject=None, call=None):
        """None if it is acknowledged, and else an Interruption."""
        subject = subject or self.random.choice(self.subjects)
        call = call or self.random.choices(list(CALLS), CALLS.values())[0]
        gradient = self.noise.integers(1, 9, COMPONENTS[subject.name][0]).astype(np.float32)
        arguments = [{"w": gradient}] if call in ("push", "step") else []
        after = subject.model.after(call, gradient)
        try:
            getattr(subject.part, call)(*arguments)
        except weighpoint.Error as error:
            return Interruption(subject, call, arguments, after, error)
        subject.model = after
        self.counts["acknowledged steps"] += call == "step"
        assert subject.part.version == after.present.number
        return None

    def work(self, calls):
        for _ in range(calls):
            assert self.call() is None

    def work_until(self, expected):
        calls = (self.call() for _ in range(MOST_CALLS_TO_A_FAULT))
        cut = next(filter(None, calls))
        assert isinstance(cut.error, expected), cut.error
        return cut

    def restart(self, victim):
        victim.runner.close()
        victim.start()
        Weighpoint.wait_until(partial(answers, victim.service))
        self.counts["kills"] += 1

    def check(self, cut=None, has_crashed=False):
        """Each component is as acknowledged, or has taken the whole of the call that failed."""
        self.relay.mend()
        for subject in self.subjects:
            Weighpoint.wait_until(partial(answers, subject.part.service))
            is_cut = cut and cut.subject is subject
            allowed = [subject.model, cut.if_counted] if is_cut else [subject.model]
            is_lost = has_crashed and not subject.is_durable
            if is_lost:
                allowed = [each.after("rewind") for each in allowed]
            seen = self.main.read_version(subject.name)
            fitting = [each for each in allowed if each.present.equals(seen)]
            assert fitting, f"'{subject.name}' is wrong at version {seen.number} after {cut}"
            if is_lost:
                subject.model = fitting[0]
                subject.part.refresh()
            elif is_cut:
                self.repeat(cut)

    def repeat(self, cut):
        subject = cut.subject
        getattr(subject.part, cut.call)(*cut.arguments)
        subject.model = cut.if_counted
        assert subject.model.present.equals(self.main.read_version(subject.name)), cut

    def recover(self, cut=None):
        self.restart(self.main)
        self.check(cut, has_crashed=True)

    def kill_at(self, point):
        self.main.traps.set(point)
        cut = self.work_until(weighpoint.Unavailable)
        assert self.main.traps.are_sprung()
        self.recover(cut)

    def kill_at_random(self):
        with self.main.killed_within(self.random.uniform(0, 0.03)):
            cut = self.work_until(weighpoint.Unavailable)
        self.recover(cut)

    def kill_while_starting(self, point=None):
        for call in "commit", "step", "step":  # so that there is a log to replay
            assert self.call(self.subjects[0], call) is None
        self.main.kill()
        if point:
            self.main.traps.set(point)
        words = ["serve", "--data=store", "--listen=127.0.0.1:0", *self.main.options]
        starting = self.main.runner.start(*words, env=self.main.traps.environment)
        if point:
            assert starting.wait(TIMEOUT_SECONDS) < 0
        else:
            time.sleep(self.random.uniform(0, 0.08))
        self.counts["kills"] += 1
        self.recover()

    def load(self, subject):
        self.peer.service.load_from_peers(subject.name, [self.main.address])

    def interrupt_load(self, role, point=None):
        """The loader has all of a load or none of it, and the donor has lost nothing."""
        victim = self.main if role == "donor" else self.peer
        subject = self.random.choice(self.subjects[1:])
        if subject.copy and (
            self.random.random() < 0.3 or subject.copy.present.number > subject.part.version
        ):
            self.peer.service.delete(subject.name)
            subject.copy = None
        assert self.call(subject, "step") is None
        before, offered = subject.copy, replace(subject.model, pushed=0)
        if point:
            victim.traps.set(point)
        seconds = self.random.uniform(0, 0.03)
        with (
            contextlib.nullcontext() if point else victim.killed_within(seconds),
            contextlib.suppress(weighpoint.Unavailable, weighpoint.NotFound),
        ):
            self.load(subject)
            before = offered
        assert victim.traps.are_sprung()
        self.recover() if role == "donor" else self.restart(victim)
        seen = self.peer.read_version(subject.name)
        allowed = [each.present for each in (before, offered) if each]
        assert any(map(seen.equals, allowed)) if seen else not before
        self.check_load(subject)

    def check_load(self, subject):
        peers = [self.main.address]
        part = self.peer.service.load_from_peers(subject.name, peers, allow_older=True)
        assert Version.read(part).equals(subject.model.present)
        part.rewind()
        assert Version.read(part).equals(subject.model.committed)
        subject.copy = subject.model.after("rewind")

    def cut_stream(self):
        if self.random.random() < 0.5:
            self.relay.breaks_at_answer = True
        else:
            self.relay.request_bytes = self.random.randrange(1_000_000)
        self.check(self.work_until(weighpoint.Unavailable))
        self.counts["cut streams"] += 1

    def fill_disk(self):
        """A limit on the size of files tears a write at any byte."""
        process = self.main.process.pid
        limits = resource.prlimit(process, resource.RLIMIT_FSIZE)
        room = int(10 ** self.random.uniform(1, 6))
        resource.prlimit(process, resource.RLIMIT_FSIZE, (room, limits[1]))
        cut = self.work_until(weighpoint.Exhausted)
        assert cut.subject.model.present.equals(self.main.read_version(cut.subject.name))
        self.counts["full disks"] += 1
        if self.random.random() < 0.5:
            return self.recover(cut)
        resource.prlimit(process, resource.RLIMIT_FSIZE, limits)
        return self.check(cut)

    def flip_byte(self):
        """In a copy of the store, which must then be refused or give only right answers."""
        self.main.kill()
        store = shutil.copytree(self.main.runner.folder / "store", self.folder / "damaged")
        files = sorted(each for each in store.iterdir() if each.is_file() and each.stat().st_size)
        chosen = self.random.choice([each for each in files if not each.name.startswith("LOG")])
        content = bytearray(chosen.read_bytes())
        content[self.random.randrange(len(content))] ^= self.random.randrange(1, 256)
        chosen.write_bytes(content)
        with contextlib.closing(Weighpoint(self.folder)) as runner:
            process = runner.start("serve", "--data=damaged", "--listen=127.0.0.1:0")
            if line := process.stdout.readline():
                is_reported = self.read_damaged(line.split()[-1])
            else:
                is_reported = "damaged" in runner.finish(process, status=1).stderr
                assert is_reported
        self.counts[f"flipped bytes that were {'reported' if is_reported else 'harmless'}"] += 1
        shutil.rmtree(store)
        self.recover()

    def read_damaged(self, address):
        with connect(address) as service, contextlib.suppress(weighpoint.Damaged):
            for subject in self.subjects:
                part, model = service.open(subject.name), subject.model
                expected = model.present if subject.is_durable else model.committed
                assert Version.read(part).equals(expected)
                part.rewind()
                assert Version.read(part).equals(model.committed)
            return False
        return True


class FollowedCampaign(Campaign):
    """After each fault a replica must come to hold what a restart of the service would."""

    def __init__(self, folder, seed, stack):
        super().__init__(folder, seed, stack)
        self.replica = Victim(folder / "replica", "--follow", self.main.address)
        stack.callback(self.replica.runner.close)

    def kill_replica(self, point=None):
        if point:
            self.replica.traps.set(point)
            Weighpoint.wait_until(lambda: self.call() or self.replica.traps.are_sprung())
        else:
            with self.replica.killed_within(self.random.uniform(0, 0.03)):
                self.work(5)
        self.restart(self.replica)

    def is_copied(self, subject):
        try:
            seen = self.replica.read_version(subject.name)
        except weighpoint.Conflict:  # a new generation arrived between opening and reading
            return False
        model = subject.model
        return seen and seen.equals(model.present if subject.is_durable else model.committed)

    def check_replica(self):
        for subject in self.subjects:
            Weighpoint.wait_until(partial(self.is_copied, subject))
