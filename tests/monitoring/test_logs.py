"""Standard error as JSON and as text."""

import json
import os
import sys
from datetime import UTC, datetime

import pytest

import weighpoint as wp
from tests.end_to_end.ranks import await_line

JSON = {"WEIGHPOINT_LOG": "json"}
AWKWARD = os.fsdecode(b'a"\\\n{"level":"error"}\r\x1b[2J\xff\xe2\x80\xa8gr\xc3\xb6\xc3')


def records(stderr):
    found = [json.loads(line) for line in stderr.splitlines()]
    for record in found:
        assert list(record) == ["time", "level", "source", "message"]
        age = datetime.now(UTC) - datetime.fromisoformat(record["time"])
        assert abs(age.total_seconds()) < 3000
    return [(record["level"], record["source"], record["message"]) for record in found]


def test_all_lines_of_a_job_are_json(weighpoint):
    words = "train", "job.yaml", "--log", "json"
    found = records(weighpoint.run(*words, env={"GRPC_VERBOSITY": "DEBUG"}).stderr)
    own = [message for level, source, message in found if (level, source) == ("info", "stage 1")]
    assert any(each.startswith("step 6/6  loss") for each in own)
    assert any(each.startswith("step 6/6  val_loss") for each in own)
    assert any(line[:2] == ("info", "stderr") and ".cc:" in line[2] for line in found)  # gRPC's
    weighpoint.wait_until(lambda: not weighpoint.processes())


def test_a_final_error_is_one_line_whatever_it_quotes(weighpoint):
    with open(weighpoint.folder / "log", "w") as log:
        weighpoint.run("train", AWKWARD, env=JSON, stderr=log, status=2)
    ((level, source, message),) = records((weighpoint.folder / "log").read_text())
    assert (level, source) == ("error", "weighpoint")
    assert 'a"\\\n{"level":"error"}\r\x1b[2J\\xff\u2028grö\\xc3' in message

    as_text = weighpoint.run("train", AWKWARD, "--log=text", env=JSON, errors="replace", status=2)
    (line,) = as_text.stderr.splitlines()
    assert line.startswith("weighpoint: ") and "\x1b" not in line


def test_the_last_words_of_a_process_that_crashes_are_json(weighpoint):
    python = weighpoint.folder / "python"
    python.write_text(
        f"#!{sys.executable}\nimport os\nos.write(2, b'one\\ntwo\\xff')\nos.kill(os.getpid(), 9)"
    )
    python.chmod(0o755)
    words = "worker", "model.task=task.py:make", "out=run", "steps=1", "services=127.0.0.1:1"
    result = weighpoint.run(*words, "--rank=0", env=JSON | {"WEIGHPOINT_PYTHON": python}, status=-9)
    assert records(result.stderr) == [
        ("warning", "stderr", "one"),
        ("warning", "stderr", "two\\xff"),
    ]


def test_the_log_outlasts_a_signal_to_the_whole_group(weighpoint):
    training = weighpoint.start_training("--log=json", process_group=0)
    os.killpg(training.pid, 2)
    assert records(await_line(training, "stopped at step"))[0][0] == "warning"


def test_a_private_service_fails_in_plain_words(tmp_path, monkeypatch):
    monkeypatch.setenv("WEIGHPOINT_LOG", "json")
    (tmp_path / "notes.txt").write_text("not a store")
    with pytest.raises(wp.Error) as failure:
        wp.connect(tmp_path)
    assert "service: " in str(failure.value) and '"level"' not in str(failure.value)


def test_an_unknown_format_is_refused(weighpoint):
    result = weighpoint.run("--version", env={"WEIGHPOINT_LOG": "xml"}, status=2)
    assert "$WEIGHPOINT_LOG must be text or json, not 'xml'" in result.stderr
    assert "--log must be text or json" in weighpoint.run("--version", "--log", status=2).stderr


def test_a_replica_warns_of_a_leader_that_is_away(weighpoint):
    leader, address = weighpoint.serve()
    replica, _ = weighpoint.serve("--follow", address, data="replica", env=JSON)
    leader.kill()
    ((level, _, _),) = records(await_line(replica, "it cannot be reached"))
    assert level == "warning"
