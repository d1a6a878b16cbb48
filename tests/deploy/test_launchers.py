"""The launchers' examples, and the options that launchers use."""

import os
import signal
import socket
import subprocess

import pytest

from tests.deploy.control_plane import TOOLS, free_ports, wait_for
from tests.end_to_end.conftest import ROOT
from tests.end_to_end.ranks import (
    ENDLESS,
    Ranks,
    assert_as_if_undisturbed,
    await_line,
    await_steps,
    last_step,
)

# Stands in for Slurm: two tasks on one node, and the highest of their exit statuses.
SRUN = """\
#!/usr/bin/env bash
while [[ $1 == --* ]]; do shift; done
export SLURM_NTASKS=2 SLURM_STEP_TASKS_PER_NODE=2 SLURM_NODEID=0
SLURM_PROCID=0 SLURM_LOCALID=0 "$@" & first=$!
SLURM_PROCID=1 SLURM_LOCALID=1 "$@"; second=$?
wait $first; first=$?
exit $((first > second ? first : second))
"""


@pytest.fixture
def launch(weighpoint):
    """Starts an example. All that it has started ends with the test."""
    folder, program = weighpoint.folder / "bin", weighpoint.program
    folder.mkdir()
    (folder / "srun").write_text(SRUN)
    (folder / "srun").chmod(0o755)
    (folder / "openssl").symlink_to(TOOLS / "openssl")
    (folder / "weighpoint").symlink_to(program)
    variables = {"PATH": f"{folder}:{os.environ['PATH']}", "SLURMD_NODENAME": "127.0.0.1"}

    def start(name, *words):
        weighpoint.program = ROOT / "examples/launchers" / name
        started = weighpoint.start(*words, env=variables)
        weighpoint.program = program
        return started

    yield start
    for pid in weighpoint.processes():
        os.kill(pid, signal.SIGKILL)


def test_torchrun(weighpoint, launch):
    weighpoint.finish(launch("torchrun.sh", 2, "run", "job.yaml"))
    assert last_step(weighpoint) == 6 and not weighpoint.processes()
    assert "run/stage1" in weighpoint.run("status", "run").stdout
    weighpoint.run("export", "run", "copy")
    copy, model = (weighpoint.folder / each / "model.safetensors" for each in ("copy", "run/model"))
    assert copy.read_bytes() == model.read_bytes()
    weighpoint.run("generate", "run", "a", "--max-tokens=1")
    assert_as_if_undisturbed(weighpoint)


def test_torchrun_commits_when_only_the_script_is_told_to_stop(weighpoint, launch):
    script = launch("torchrun.sh", 2, "run", "job.yaml", ENDLESS)
    await_steps(weighpoint, 3, script)
    script.terminate()
    assert "to resume" in weighpoint.finish(script, status=1).stderr
    assert not weighpoint.processes()


def test_slurm_heals_stops_and_resumes(weighpoint, launch):
    def workers():
        found = weighpoint.processes().items()
        return [pid for pid, line in found if line.startswith("weighpoint worker")]

    batch = launch("slurm.sh", "run", "job.yaml", ENDLESS, "commit_every=5")
    await_line(batch, "trainable parameters")
    await_steps(weighpoint, 10, batch)
    os.kill(workers()[0], signal.SIGKILL)
    await_line(batch, "trainable parameters")
    await_steps(weighpoint, 10, batch)
    weighpoint.signal("weighpoint serve", "KILL")
    await_line(batch, "trainable parameters")
    await_steps(weighpoint, 10, batch)
    for pid in workers():
        os.kill(pid, signal.SIGTERM)
    weighpoint.finish(batch, status=75)
    weighpoint.finish(launch("slurm.sh", "run", "job.yaml", f"steps={last_step(weighpoint) + 30}"))
    assert not weighpoint.processes() and not list(weighpoint.folder.glob("run/secrets*"))
    assert_as_if_undisturbed(weighpoint)


def test_a_changed_job_waits_for_the_one_before_it(weighpoint):
    ranks = Ranks(weighpoint)
    ranks.start()
    ranks.await_steps(3)
    old = list(ranks.workers)
    ranks.start(words=["steps=1e7", "--handover=600"])
    for worker in ranks.workers:
        await_line(worker, "waiting for the job before this one")
    for worker in old:
        worker.terminate()
    for worker in old:
        assert "stopped" in weighpoint.finish(worker, status=1).stderr
    ranks.await_steps(3)


def test_only_a_new_store_waits_for_the_other_members(weighpoint):
    first, second = (f"127.0.0.1:{port}" for port in free_ports(2))
    members = f"--members={first},{second}"
    for _ in range(2):  # a start that was cut off does not count
        waiting = weighpoint.start(
            "serve", "--data=store", "--listen", first, members, "--member=0"
        )
        await_line(waiting, "waits for what its replicas have")
        waiting.terminate()
        assert "stopped before it was ready" in weighpoint.finish(waiting, status=1).stderr
    replica, _ = weighpoint.serve(members, "--member=1", data="copy", listen=second)
    leader, _ = weighpoint.serve(members, "--member=0", listen=first)
    for each in (replica, leader):
        each.terminate()
        weighpoint.finish(each)
    weighpoint.serve(members, "--member=0", listen=first)


def test_a_replica_that_lags_is_ready_only_without_its_leader(weighpoint):
    first, health = (f"127.0.0.1:{port}" for port in free_ports(2))

    def await_readiness(state):
        words = ["-import-path", ROOT / "proto", "-proto", "grpc/health/v1/health.proto"]
        words = [TOOLS / "grpcurl", "-plaintext", *words, health, "grpc.health.v1.Health/Check"]
        wait_for(lambda: f'"{state}"' in subprocess.check_output(words, text=True))

    def follow():
        return weighpoint.serve("--follow", first, "--health", health, data="copy")[0]

    leader, _ = weighpoint.serve(listen=first)
    weighpoint.train(f"services={first}")
    replica = follow()
    await_readiness("SERVING")
    for each in (replica, leader):
        each.terminate()
        weighpoint.finish(each)
    follow()
    await_readiness("SERVING")
    weighpoint.serve(data="empty", listen=first)  # whom it cannot follow
    await_readiness("NOT_SERVING")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("serve --data=s --members=127.0.0.1:1", "needs a --member from 0 to 0"),
        ("serve --data=s --members=127.0.0.1:1 --member=0 --follow=127.0.0.1:1", "takes the place"),
        ("serve --data=s --member=0", "needs --members"),
        ("serve --data=s --health=7071", "--health must be HOST:PORT"),
        ("serve --data=s --tls-name=a/b", "must be a host name"),
        (
            "worker job.yaml services=127.0.0.1:1",
            "$WEIGHPOINT_RANKS is 3, but pipeline.stages is 2",
        ),
    ],
)
def test_wrong_options_are_refused(weighpoint, line, cause):
    variables = {"JOB_COMPLETION_INDEX": "0", "WEIGHPOINT_RANKS": "3"}
    assert cause in weighpoint.run(*line.split(), env=variables, status=2).stderr


def test_a_tls_name_takes_the_place_of_the_host(weighpoint):
    line = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=one "
    line += "-keyout key -out cert -addext subjectAltName=DNS:one"
    words = [TOOLS / "openssl", *line.split()]
    subprocess.run(words, cwd=weighpoint.folder, check=True, capture_output=True)
    call = ["status", weighpoint.serve("--tls-cert=cert", "--tls-key=key")[1], "--tls-ca=cert"]
    weighpoint.run(*call, "--tls-name=one")
    for wrong in ([], ["--tls-name=other"]):
        refused = weighpoint.run(*call, *wrong, status=1)
        assert "for another host name" in refused.stdout + refused.stderr


def test_a_host_may_be_a_bare_ipv6_address(weighpoint):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine's loopback has no IPv6")
    ranks = Ranks(weighpoint)
    ranks.start(words=["--host=::1"])
    ranks.finish()
