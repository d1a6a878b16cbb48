"""What a user of the command line meets: refusals, signals, exit statuses and the progress bar."""

import contextlib
import fcntl
import os
import pty
import re
import shutil
import signal
import socket
import struct
import subprocess
import termios
from pathlib import Path

import pytest

from tests.end_to_end.ranks import await_line, await_steps

ROOT = Path(__file__).resolve().parents[2]


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_refused(weighpoint, words, cause, status=2, **options):
    before = snapshot(weighpoint.folder)
    result = weighpoint.run(*words, status=status, **options)
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert snapshot(weighpoint.folder) == before


def steps_of(weighpoint, out="run"):
    return [line["step"] for line in weighpoint.metrics(out)]


def test_help_and_version(weighpoint):
    assert re.fullmatch(r"weighpoint \d+\.\d+\.\d+\n", weighpoint.run("--version").stdout)
    overview = weighpoint.run("--help").stdout
    assert weighpoint.run(status=2).stderr == weighpoint.run("help").stdout == overview
    assert weighpoint.run("help", "plan").stdout == weighpoint.run("plan", "--help").stdout
    names = re.findall(r"^  (\w+) ", overview, re.MULTILINE)
    assert {"train", "serve", "worker"} < set(names)
    for name in names:
        text = weighpoint.run(name, "--help").stdout
        assert text.startswith(f"Usage: weighpoint {name} ")
        assert re.search(rf"\nExamples:\n  # .+\n  weighpoint {name}\b", text), f"{name} has none"


def test_the_reference_page_has_the_keys_of_the_help(weighpoint):
    keys = weighpoint.run("train", "--help").stdout.split("\nKeys:\n")[1]
    pattern = r"^  (\S+) +(.*?)(?:; default (.*))?\n((?: {6}.*\n)+)"
    rows = [
        f"| `{name}` | {values} | {default} | {' '.join(meaning.split())} |\n"
        for name, values, default, meaning in re.findall(pattern, keys, re.MULTILINE)
    ]
    table = "| key | takes | default | meaning |\n| --- | --- | --- | --- |\n" + "".join(rows)
    assert table + "\n" in (ROOT / "docs/jobs.md").read_text(), f"the table must be:\n{table}"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("trian", "unknown command 'trian'"),
        ("train absent.yaml", "absent.yaml"),
        ("train text.txt", "text.txt is not a job"),
        ("train job.yaml --steps 3", "unknown option '--steps'; a key is written as steps=VALUE"),
        ("train out=run model.task=mine.py", "or MODULE:FUNCTION, not 'mine.py'"),
        ("train job.yaml stpes=3", "unknown key 'stpes'; did you mean 'steps'?"),
        ("train job.yaml steps=few", "steps must be a whole number"),
        ("train job.yaml optimizer.beta=0.9", "did you mean 'optimizer.betas'?"),
        ("train job.yaml data.text=absent.txt", "'absent.txt': No such file"),
        ("train job.yaml data.text=job.yaml model.context=32", "'job.yaml' is too short"),
        ("train job.yaml pipeline.stages=3", "layers"),
        ("train job.yaml model.path=absent", "absent"),
        ("train job.yaml lr=1e-4", "did you mean 'optimizer.lr'"),
        ("train job.yaml batch_size=8", "did you mean 'micro_batch'"),
        ("train job.yaml data.path=text.txt", "did you mean 'data.text'"),
        ("train job.yaml model=some/model", "did you mean 'model.path'"),
        ("train job.yaml --model some/model", "key=value"),
        ("train model.layers=1 pipeline.stages=2", "layers"),
        ("train optimizer=sgd", "optimizer must be a mapping"),
        ("serve", "--data"),
        ("serve --data", "--data needs a value"),
        ("serve --data d extra", "unexpected 'extra'"),
        ("serve --data d --lisen 127.0.0.1:0", "did you mean '--listen'?"),
        ("serve --data d --listen 7070", "HOST:PORT"),
        ("serve --data d --listen 0.0.0.0:0", "--insecure"),
        ("serve --data d --memory lots", "a size such as 8G"),
        ("serve --data d --threads=-1", "--threads must be a whole number"),
        ("worker job.yaml --rank 0", "'services'"),
        ("worker job.yaml --rank 0 --host 0.0.0.0", "--insecure"),
    ],
)
def test_wrong_usage_names_its_cause_and_writes_nothing(weighpoint, line, cause):
    assert_refused(weighpoint, line.split(), cause)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({}, "needs --rank"),
        ({"RANK": "2"}, "no rank 2"),
        ({"RANK": "0", "WORLD_SIZE": "3"}, "$WORLD_SIZE is 3, but pipeline.stages is 2"),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "1"}, "$SLURM_NTASKS is 1"),
        ({"JOB_COMPLETION_INDEX": "first"}, "$JOB_COMPLETION_INDEX must be a whole number"),
    ],
)
def test_a_launchers_variables_must_fit_the_job(weighpoint, variables, cause):
    unset = dict.fromkeys(["RANK", "WORLD_SIZE", "SLURM_PROCID", "JOB_COMPLETION_INDEX"], "")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        words = ["worker", "job.yaml", f"services=127.0.0.1:{unused.getsockname()[1]}"]
        assert_refused(weighpoint, words, cause, env=unset | variables)


def test_the_example_is_a_whole_job_but_for_its_text(weighpoint):
    assert_refused(weighpoint, ["train", ROOT / "examples/gpt2.yaml"], "'corpus.txt': No such file")


def test_a_port_in_use_is_refused(weighpoint):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = weighpoint.run("serve", "--data", "store", "--listen", address, status=1)
    assert address in result.stderr and "in use" in result.stderr


def test_a_folder_that_is_not_a_run_is_refused(weighpoint):
    assert_refused(weighpoint, ["train", "job.yaml", "out=."], "is not a run", status=1)
    assert_refused(weighpoint, ["train", "job.yaml", "out=text.txt"], "not a folder", status=1)


def test_a_folder_that_another_run_holds_is_refused(weighpoint):
    first = weighpoint.start_training()
    assert "another run is using 'run'" in weighpoint.train("steps=1e8", status=1).stderr
    first.terminate()
    assert "stopped at step" in weighpoint.finish(first, status=1).stderr


def test_a_job_that_contradicts_the_run_is_refused(weighpoint, text):
    weighpoint.train()
    words = ["train", "job.yaml"]
    assert_refused(weighpoint, [*words, "model.width=32"], "model.width is 32, but was 16", 1)
    assert_refused(weighpoint, ["train", "out=run"], "contradicts the run in 'run'", 1)
    (weighpoint.folder / "other.txt").write_bytes(text[::-1])
    assert_refused(weighpoint, [*words, "data.text=other.txt"], "data.text has other content", 1)
    shutil.rmtree(weighpoint.folder / "run/state")
    assert_refused(weighpoint, words, "'run/state' is missing", 1)


def test_a_finished_run_can_be_repeated_moved_and_extended(weighpoint):
    result = weighpoint.train()
    assert "The model is in run/model" in result.stdout
    assert re.search(r"^step 6/6  loss [\d.]+  \d+ tokens/s  00:00 left$", result.stderr, re.M)
    assert re.search(r"^step 6/6  val_loss [\d.]+$", result.stderr, re.M)
    assert "\x1b" not in result.stderr
    sample = result.stdout.split("\n\n", 1)[1]  # of a model that still writes any bytes
    assert len(sample) > 50
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", sample)

    finished = weighpoint.metrics()
    weighpoint.train()
    assert weighpoint.metrics() == finished
    (weighpoint.folder / "run").rename(weighpoint.folder / "moved")
    weighpoint.train("out=moved", "steps=8")
    assert weighpoint.metrics("moved")[:6] == finished
    assert steps_of(weighpoint, "moved") == list(range(1, 9))


def test_a_start_that_fails_does_not_block_the_corrected_job(weighpoint):
    weighpoint.train("out=first")
    (weighpoint.folder / "first/model/model.safetensors").write_bytes(b"damaged")
    result = weighpoint.train("model.path=first/model", status=1)
    assert re.fullmatch(r"weighpoint: stage \d failed: .*model\.safetensors.*\n", result.stderr)
    assert not (weighpoint.folder / "run").exists()
    assert not weighpoint.processes()


@pytest.mark.parametrize(
    "overrides",
    ["", "lr_schedule.type=constant pipeline.stages=4", "optimizer.type=sgd model.layers=1"],
)
def test_the_built_in_job_takes_overrides(weighpoint, overrides):
    small = ["steps=5", "model.width=16", "micro_batch=1", "eval_batches=1"]
    weighpoint.run("train", *small, *overrides.split())
    assert steps_of(weighpoint, "runs/demo") == [1, 2, 3, 4, 5]


def test_the_built_in_job_keeps_its_text_and_can_be_continued(weighpoint):
    words = ["train", "steps=20", "model.width=16", "eval_batches=1", "lr_schedule.floor=0.1"]
    assert_refused(weighpoint, words, "data.text=FILE", env={"WEIGHPOINT_HOME": ""})
    weighpoint.run(*words)
    assert_refused(weighpoint, [*words, "steps=40"], "pin lr_schedule.total_steps=20", status=1)
    weighpoint.run(*words, "steps=40", "lr_schedule.total_steps=20", env={"WEIGHPOINT_HOME": ""})
    weighpoint.run("train", "model.path=runs/demo/model", "out=further", "steps=2")
    assert steps_of(weighpoint, "further") == [1, 2]


@pytest.mark.parametrize(
    ("part", "name"),
    [("serve", "the parameter service"), ("--rank 0", "stage 0"), ("--rank 1", "stage 1")],
)
def test_a_killed_child_is_named_and_replaced(weighpoint, part, name):
    train = weighpoint.start_training()
    assert len(weighpoint.processes()) == 4
    victim = weighpoint.signal(f" {part}", "KILL")
    assert await_line(train, "weighpoint: ") == (
        f"weighpoint: {name} (process {victim}) was killed by signal 9 (Killed); "
        "starting it again\n"
    )
    await_steps(weighpoint, 20, train)
    assert len(weighpoint.processes()) == 4


def test_the_children_die_with_a_killed_parent(weighpoint):
    train = weighpoint.start_training()
    train.kill()
    weighpoint.finish(train, status=-signal.SIGKILL)
    weighpoint.wait_until(lambda: not weighpoint.processes())


def test_a_stopped_run_resumes_at_the_step_that_it_names(weighpoint):
    train = weighpoint.start_training(start_new_session=True)
    (weighpoint.folder / "run/metrics.jsonl").unlink()
    os.killpg(train.pid, signal.SIGTERM)
    stderr = weighpoint.finish(train, status=1).stderr
    step = int(re.search(r"stopped at step (\d+) .*same command to resume", stderr)[1])
    assert not weighpoint.processes()
    weighpoint.train(f"steps={step + 2}")
    assert steps_of(weighpoint) == [step + 1, step + 2]


@pytest.mark.parametrize("started", [2, 3, 4])
def test_an_interrupt_during_the_start_is_not_lost(weighpoint, started):
    train = weighpoint.start("train", "job.yaml", "steps=1e8")
    weighpoint.wait_until(lambda: len(weighpoint.processes()) >= started)
    train.send_signal(signal.SIGINT)
    assert "same command to resume" in weighpoint.finish(train, status=1).stderr
    assert not weighpoint.processes()


def test_a_second_interrupt_kills_a_run_that_cannot_commit(weighpoint):
    train = weighpoint.start_training()
    os.kill(weighpoint.process_id(" serve"), signal.SIGSTOP)
    train.send_signal(signal.SIGINT)
    with pytest.raises(subprocess.TimeoutExpired):
        train.wait(timeout=0.3)
    train.send_signal(signal.SIGINT)
    assert "killed; run the same command" in weighpoint.finish(train, status=1).stderr
    assert not weighpoint.processes()


def test_suspending_train_suspends_its_children(weighpoint):
    def suspended():
        stats = [Path(f"/proc/{pid}/stat").read_text() for pid in weighpoint.processes()]
        return sum(") T " in stat for stat in stats)

    train = weighpoint.start_training()
    train.send_signal(signal.SIGTSTP)
    weighpoint.wait_until(lambda: suspended() == 4)
    train.send_signal(signal.SIGCONT)
    weighpoint.wait_until(lambda: suspended() == 0)


def test_a_terminal_gets_a_bar_that_fits_and_ctrl_c_commits(weighpoint):
    columns = 76
    keyboard, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    modes = termios.tcgetattr(terminal)
    modes[3] = modes[3] & ~termios.ECHO | termios.TOSTOP
    termios.tcsetattr(terminal, termios.TCSANOW, modes)
    train = weighpoint.start_training(
        "steps=99999",
        until_step=3,
        env={"TERM": "xterm"},
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        **dict.fromkeys(["stdin", "stdout", "stderr"], terminal),
    )
    os.close(terminal)
    os.write(keyboard, b"\x03")
    shown = b""
    with contextlib.suppress(OSError):  # how a terminal's output ends
        while chunk := os.read(keyboard, 4096):
            shown += chunk
    os.close(keyboard)
    weighpoint.finish(train, status=1)

    pieces = [piece.strip() for piece in shown.decode().split("\r\x1b[K")]
    bars = [piece for piece in pieces if piece.startswith("[")]
    assert len(bars) >= 2
    for bar in bars:
        assert re.fullmatch(
            r"\[#*\.+\] step \d+/99999  loss [\d.]+  \d+ tokens/s  [\d:]+ left", bar
        )
        assert len(bar) < columns
    last = steps_of(weighpoint)[-1]
    assert f"step {last}/" in bars[-1] and f"stopped at step {last} " in pieces[-1]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, None])
def test_a_service_ends_cleanly(weighpoint, ending):
    service, _ = weighpoint.serve(
        "--memory", "1.5GiB", "--until-stdin-closes", stdin=subprocess.PIPE
    )
    with pytest.raises(subprocess.TimeoutExpired):
        service.wait(timeout=0.1)
    if ending:
        service.send_signal(ending)
    else:
        service.stdin.close()
    assert service.wait(timeout=30) == 0


def test_workers_that_a_launcher_starts_equal_train(weighpoint):
    _, address = weighpoint.serve()
    words = ["worker", "job.yaml", "out=launched", f"services={address}"]
    workers = [weighpoint.start(*words, env={"RANK": rank, "WORLD_SIZE": "2"}) for rank in "01"]
    for worker in workers:
        weighpoint.finish(worker)
    weighpoint.train()
    weighpoint.train("out=shared", f"services={address}")
    assert not (weighpoint.folder / "shared/state").exists()
    models = [weighpoint.folder / out / "model" for out in ("launched", "run", "shared")]
    assert len({(model / "model.safetensors").read_bytes() for model in models}) == 1
