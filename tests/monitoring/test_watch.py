"""`weighpoint status --watch`, in a pipe and on a terminal."""

import json
import os
import pty
import re
import termios

import numpy as np
import pytest

import weighpoint as wp
from tests.end_to_end.conftest import TIMEOUT_SECONDS

WATCH = "status", "--watch", "--interval=0.05"
ONES = {"w": np.ones(3, np.float32)}


def await_look(watcher, condition):
    for _, line in zip(range(20 * TIMEOUT_SECONDS), watcher.stdout, strict=False):
        (look,) = json.loads(line)
        if condition(look):
            return look
    pytest.fail("the watcher never saw it")


def test_it_sees_a_service_step_die_and_come_back(weighpoint):
    process, address = weighpoint.serve()
    watcher = weighpoint.start(*WATCH, "--json", address)
    with wp.connect(address) as service:
        part = service.create("a\nb", ONES, durability="commit")
        await_look(watcher, lambda look: look.get("steps_per_second") == 0)
        part.step(ONES)
        look = await_look(watcher, lambda look: look.get("steps_per_second", 0) > 0)
    assert look["components"][0]["steps_not_durable"] == 1
    line = weighpoint.start(*WATCH, address).stdout.readline()
    assert re.fullmatch(
        rf"\S+Z {address}: 1 component, version 1 \| Not on the disk: 1 step, \d+ s\n", line
    )

    process.kill()
    process.wait()
    await_look(watcher, lambda look: "error" in look)
    weighpoint.serve(listen=address)
    look = await_look(watcher, lambda look: "components" in look)
    assert look["components"][0]["version"] == 0
    watcher.stdout.close()
    assert watcher.wait(TIMEOUT_SECONDS) == 0


def test_it_waits_for_a_run_and_leaves_it_free_to_resume(weighpoint):
    watcher = weighpoint.start(*WATCH, "--json", "run")
    assert "nor a folder" in await_look(watcher, bool)["error"]
    weighpoint.train()
    run = await_look(watcher, lambda look: look.get("run", {}).get("step") == 6)["run"]
    lines = weighpoint.metrics()
    speed = 6 * 64 / sum(line["seconds"] for line in lines)
    wanted = {"steps": 6, "tokens_per_second": speed} | {
        key: lines[-1][key] for key in ("loss", "val_loss")
    }
    assert {key: run[key] for key in wanted} == pytest.approx(wanted)

    weighpoint.start_training(until_step=7)
    look = await_look(
        watcher, lambda look: look.get("steps_per_second") and look["run"]["step"] > 6
    )
    assert len(look["components"]) == 3 and look["run"]["steps"] == 1e8


def test_on_a_terminal_it_redraws_within_the_window(weighpoint):
    address = weighpoint.serve()[1]
    with wp.connect(address) as service:
        for index in range(9):
            service.create(f"\x1b[2Jpart{index}", ONES)
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (6, 80))
    weighpoint.start(*WATCH, address, stdout=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    seen = ""
    while seen.count("\x1b[H") < 3:
        seen += os.read(screen, 4096).decode()
    os.close(screen)
    frame = seen.split("\x1b[H")[2]
    assert frame.count("\n") == 5 and "9 components, version 0, 0.00 steps/s" in frame
    assert "\\x1b[2Jpart0" in frame and "\x1b[2J" not in seen


def test_what_waiting_cannot_cure_is_refused(weighpoint):
    assert "needs --watch" in weighpoint.run("status", "run", "--interval=1", status=2).stderr
    assert "No such file" in weighpoint.run(*WATCH, "run", "--tls-ca=absent", status=2).stderr
