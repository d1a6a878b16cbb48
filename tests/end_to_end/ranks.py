"""A job whose service and workers the test starts one by one, and checks on a run's result."""

import json
import signal

from tests.end_to_end.conftest import TIMEOUT_SECONDS

ENDLESS = "steps=1e8"


def outcome(weighpoint, out="run"):
    lines = [(line["step"], line["loss"], line.get("val_loss")) for line in weighpoint.metrics(out)]
    assert [line[0] for line in lines] == list(range(1, len(lines) + 1))
    return lines, (weighpoint.folder / out / "model/model.safetensors").read_bytes()


def assert_as_if_undisturbed(weighpoint, *job):
    steps = last_step(weighpoint)  # many thousands, after a long run of faults
    plain = weighpoint.start("train", "job.yaml", *job, f"steps={steps}", "out=undisturbed")
    weighpoint.finish(plain, seconds=TIMEOUT_SECONDS + steps / 20)
    assert outcome(weighpoint) == outcome(weighpoint, "undisturbed")


def last_step(weighpoint):
    path = weighpoint.folder / "run/metrics.jsonl"
    lines = path.read_bytes()[-1000:].split(b"\n")[:-1] if path.exists() else []
    return json.loads(lines[-1])["step"] if lines else 0


def await_steps(weighpoint, count, *processes):
    """Until the run is so much further than it is now. The processes must not end meanwhile."""
    goal = last_step(weighpoint) + count

    def is_there():
        for each in processes:
            assert each.poll() is None, each.communicate()[1]
        return last_step(weighpoint) >= goal

    weighpoint.wait_until(is_there)


def await_line(process, part):
    """Reads standard error up to a line that has this part. A silent process is killed."""
    signal.signal(signal.SIGALRM, lambda *_: process.kill())
    signal.alarm(TIMEOUT_SECONDS)
    try:
        return next(line for line in process.stderr if part in line)
    finally:
        signal.alarm(0)


def commit_tags(weighpoint, where):
    """Those that all components have, which must be all that any has."""
    (service,) = json.loads(weighpoint.run("status", "--json", where).stdout)
    (tags,) = {tuple(one["tag"] for one in each["commits"]) for each in service["components"]}
    return list(tags)


class Ranks:
    def __init__(self, weighpoint, *job, count=2, services=1):
        self.weighpoint = weighpoint
        self.job = job
        started = [weighpoint.serve(data=f"store{index}") for index in range(services)]
        self.services, self.addresses = map(list, zip(*started, strict=True))
        self.workers = [None] * count

    def start(self, *ranks, words=(ENDLESS,), **options):
        """Starts these ranks, or all."""
        job = ["job.yaml", *self.job, *words, f"services=[{', '.join(self.addresses)}]"]
        for rank in ranks or range(len(self.workers)):
            self.workers[rank] = self.weighpoint.start("worker", *job, "--rank", rank, **options)

    def start_service(self, index=0, *words, data=None):
        data, listen = data or f"store{index}", self.addresses[index]
        self.services[index] = self.weighpoint.serve(*words, data=data, listen=listen)[0]

    def restart_service(self, index=0):
        self.services[index].kill()
        self.services[index].wait()
        self.start_service(index)

    def await_steps(self, count):
        await_steps(self.weighpoint, count, *self.workers)

    def finish(self, status=0):
        return [self.weighpoint.finish(worker, status).stderr for worker in self.workers]

    def assert_ends_as_if_undisturbed(self):
        for worker in self.workers:
            worker.terminate()
        self.finish(status=1)
        self.start(words=[f"steps={last_step(self.weighpoint) + 30}"])
        self.finish()
        assert_as_if_undisturbed(self.weighpoint, *self.job)
