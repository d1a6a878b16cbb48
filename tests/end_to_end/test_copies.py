"""A job loses a disk, and ends with the bits of an undisturbed run."""

import contextlib
import json
import os
import shutil
import signal

from tests.end_to_end.test_resume import JOB, outcome


def components(weighpoint, address):
    return json.loads(weighpoint.run("status", address, "--json").stdout)[0]["components"]


def common_commits(weighpoint, *addresses):
    parts = [each for address in addresses for each in components(weighpoint, address)]
    tags = [{commit["tag"] for commit in each["commits"]} for each in parts]
    return set.intersection(*tags) if len(parts) == 4 else set()


def test_two_services_fall_back_on_what_both_replicas_have(weighpoint):
    (one, first), (two, second) = (weighpoint.serve(data=name) for name in ("one", "two"))
    near = weighpoint.serve("--follow", first, data="near")[1]
    lagging, far = weighpoint.serve("--follow", second, data="far")
    for address in (near, far):
        weighpoint.wait_until(
            lambda at=address: "answered" not in weighpoint.run("status", at).stdout
        )
    job = [*JOB, "commit_every=3", f"services=[{first}, {second}]"]
    process = weighpoint.start_training(*job)
    weighpoint.wait_until(lambda: max(common_commits(weighpoint, near, far), default=0) > 0)
    lagging.kill()
    later = len(weighpoint.metrics()) + 30
    weighpoint.wait_until(lambda: len(weighpoint.metrics()) > later)
    process.terminate()
    weighpoint.finish(process, status=1)
    assert all(len(each["commits"]) <= 4 for each in components(weighpoint, first))

    far = weighpoint.serve(data="far", listen=far)[1]
    for server, name in [(one, "one"), (two, "two")]:
        server.kill()
        server.wait()
        shutil.rmtree(weighpoint.folder / name)
    weighpoint.serve("--peers", near, data="one", listen=first)
    weighpoint.serve("--peers", far, data="two", listen=second)

    steps = f"steps={len(weighpoint.metrics()) + 5}"
    weighpoint.train(*job, steps)
    weighpoint.train(*JOB, steps, "out=undisturbed")
    assert outcome(weighpoint) == outcome(weighpoint, "undisturbed")


def test_a_fresh_machine_resumes_from_the_mirror(weighpoint):
    job = [*JOB, "commit_every=3", "mirror=bucket/run"]
    process = weighpoint.start_training(*job, until_step=10)
    indexes = weighpoint.folder / "bucket/run"
    weighpoint.wait_until(lambda: any(each.name[-1] > "3" for each in indexes.glob("index-*")))
    for pid in weighpoint.processes():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    process.wait()
    weighpoint.wait_until(lambda: not weighpoint.processes())
    steps = f"steps={len(weighpoint.metrics()) + 5}"
    shutil.rmtree(weighpoint.folder / "run")

    assert "resuming from step" in weighpoint.train(*job, steps).stderr
    weighpoint.train(*JOB, steps, "out=undisturbed")
    expected = outcome(weighpoint, "undisturbed")[1]
    assert (weighpoint.folder / "run/model/model.safetensors").read_bytes() == expected
    shutil.rmtree(weighpoint.folder / "run/state")
    assert "done already" in weighpoint.train(*job, steps).stderr
    assert "--mirror" in weighpoint.train(*job, "services=127.0.0.1:1", status=2).stderr


def test_a_mirror_is_for_one_run_of_train(weighpoint):
    weighpoint.train("steps=2", "mirror=bucket")
    before = os.listdir(weighpoint.folder / "bucket")
    said = weighpoint.train("steps=2", "mirror=bucket", "out=ru", status=1).stderr
    assert "is that of another run than 'ru'" in said
    assert os.listdir(weighpoint.folder / "bucket") == before
    assert (
        "done already" in weighpoint.train("steps=2", "mirror=bucket", "out=ru", "name=run").stderr
    )
    assert (
        "only for `train`" in weighpoint.run("worker", "job.yaml", "mirror=bucket", status=2).stderr
    )
