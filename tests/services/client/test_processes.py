"""The library as a guest in other programs, and the private services that it starts."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import weighpoint
from tests.end_to_end.conftest import ROOT
from tests.services.samples import counter, filled, level, refused, wait_until
from weighpoint import _c

BUILT = Path(os.environ["WEIGHPOINT_BIN"], "services/client").resolve()
TOOLS = ROOT / ".env/c/bin"
PRELUDE = """
import os, signal, sys, time
import numpy as np
import weighpoint
ones = {"w": np.ones(100_000, np.float32)}
service = weighpoint.connect(sys.argv[1])
part = service.create("part", ones, {"type": "sgd", "lr": 1}, durability="commit")
view = part.step(ones, pull=True).weights
"""


def output(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, timeout=60, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def python(code, *words, **options):
    return output(sys.executable, "-W", "ignore::DeprecationWarning", "-c", code, *words, **options)


def start_python(code, where):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-W", "ignore", "-c", PRELUDE + code, where], **pipes)


def stored_version(folder):
    """None while a service holds the folder."""
    try:
        with weighpoint.connect(folder) as service:
            return service.open("part").version
    except weighpoint.Unavailable:
        return None


def test_a_private_service_commits_when_it_is_closed(tmp_path, shared_memory):
    with weighpoint.connect(
        tmp_path, shared_memory=shared_memory, memory="1G", threads=1
    ) as service:
        counter(service).step(filled(3))
        with refused(weighpoint.Error, f"cannot start a service on {tmp_path}"):
            weighpoint.connect(tmp_path)
    service.close()
    with weighpoint.connect(str(tmp_path)) as service:
        assert level(service.open("part").pull()) == -3


def test_where_there_is_no_service(server, tmp_path):
    (tmp_path / "file").touch()
    server.kill()
    with refused(weighpoint.Unavailable, f"cannot reach {server.address}"):
        weighpoint.connect(server.address)
    with refused(weighpoint.Invalid, "is not HOST:PORT"):
        weighpoint.connect("127.0.0.1:port")
    with refused(weighpoint.Invalid, "--memory"):
        weighpoint.connect(tmp_path / "store", memory="plenty")
    with refused(weighpoint.Error, "file"):
        weighpoint.connect(tmp_path / "file")


def test_a_program_that_just_ends_has_committed(tmp_path):
    python(PRELUDE, tmp_path)
    assert stored_version(tmp_path) == 1


def test_ctrl_c_does_not_reach_a_private_service(tmp_path):
    code = """
try:
    os.killpg(0, signal.SIGINT)
    time.sleep(60)
except KeyboardInterrupt:
    time.sleep(0.2)
    print(part.step(ones).version)
"""
    assert python(PRELUDE + code, tmp_path, start_new_session=True) == "2\n"


def test_a_forked_child_neither_calls_nor_disturbs(tmp_path):
    code = """
reader, writer = os.pipe()
if not (child := os.fork()):
    os.read(reader, 1)
    try:
        part.pull()
    except weighpoint.Unsupported as error:
        print(view["w"][0], "forked" in str(error))
    sys.exit()
del view
for _ in range(3):
    part.step(ones, pull=True)
os.write(writer, b"!")
os.waitpid(child, 0)
print(part.step(ones).version)
"""
    assert python(PRELUDE + code, tmp_path) == "0.0 True\n5\n"


def test_a_forked_child_does_not_keep_a_private_service_alive(tmp_path):
    with start_python("os.fork() and print(flush=True); sys.stdin.read()", tmp_path) as parent:
        parent.stdout.readline()
        parent.kill()
        wait_until(lambda: stored_version(tmp_path) == 1)


def test_shared_memory_is_gone_after_a_crash(server):
    before = set(os.listdir("/dev/shm"))
    with start_python("print(flush=True); sys.stdin.read()", server.address) as client:
        client.stdout.readline()
        assert server.shared_regions() > 0
        assert set(os.listdir("/dev/shm")) <= before
        client.kill()
    wait_until(lambda: server.shared_regions() == 0)


@pytest.mark.parametrize("order", ["weighpoint, torch, grpc", "torch, grpc, weighpoint"])
def test_it_works_beside_torch_and_grpcio(server, tmp_path, order):
    """grpcio logs it when a service ends before its connection does, so it calls one that stays."""
    code = f"""
import ctypes, {order}
for where in {str(tmp_path)!r}, {server.address!r}:
    service = weighpoint.connect(where)
    service.create("part", {{"w": torch.ones(3) @ torch.ones(3, 3)}})
with grpc.insecure_channel(service.address) as channel:
    print(b"part" in channel.unary_unary("/weighpoint.v1.Parameters/List")(b""))
print(ctypes.CDLL(None).getenv(b"GRPC_EXPERIMENTS"))
"""
    assert python(code) == "True\n0\n"


def test_it_needs_no_torch_and_leaves_signals_alone(tmp_path):
    code = """
import sys, weighpoint
def signals():
    return [line for line in open("/proc/self/status") if line[:4] in ("SigB", "SigI", "SigC")]
before = signals()
weighpoint.connect(sys.argv[1]).create("part", {"w": [1.0]}).pull()
print(signals() == before, "torch" in sys.modules)
"""
    assert (
        python("import threading; threading.Thread().start()\n" + code, tmp_path) == "True False\n"
    )


def test_the_library_exports_the_headers_functions_and_no_more():
    symbols = output(TOOLS / "x86_64-conda-linux-gnu-nm", "-D", BUILT / "libweighpoint.so")
    header = re.sub("//.*", "", (BUILT / "include/weighpoint.h").read_text())
    assert set(re.findall(r"^\w+ \w (\w+)", symbols, re.M)) == set(
        re.findall(r"(wp_\w+)\(", header)
    )
    assert "mallopt" not in symbols


def build(source, program, compiler="gcc"):
    environment = {**os.environ, "PKG_CONFIG_PATH": str(BUILT)}
    flags = output(TOOLS / "pkg-config", "--cflags", "--libs", "weighpoint", env=environment)
    output(
        TOOLS / compiler, "-Wall", "-Wpedantic", "-Werror", source, "-o", program, *flags.split()
    )
    return program


def test_the_example_builds_with_pkg_config_and_learns(tmp_path):
    program = build(ROOT / "examples/client.c", tmp_path / "client")
    bare = {"PATH": "/nowhere"}
    assert output(program, tmp_path / "store", env=bare) == "version 200: y = 2.00 x + 1.00\n"
    assert output(program, tmp_path / "store", env=bare) == "version 400: y = 2.00 x + 1.00\n"


def test_the_bindings_structs_are_the_headers_also_in_c_plus_plus(tmp_path):
    lines = ["#include <weighpoint.h>"]
    for name, kind in vars(_c).items():
        if isinstance(kind, type) and issubclass(kind, ctypes.Structure):
            struct = "wp" + re.sub("[A-Z]", lambda letter: f"_{letter[0].lower()}", name)
            lines.append(f"static_assert(sizeof({struct}) == {ctypes.sizeof(kind)});")
            for field, _ in kind._fields_:
                place = getattr(kind, field)
                lines.append(f"static_assert(offsetof({struct}, {field}) == {place.offset});")
                lines.append(f"static_assert(sizeof({struct}::{field}) == {place.size});")
    assert len(lines) > 100
    (tmp_path / "check.cc").write_text("\n".join([*lines, "int main() { wp_free(nullptr); }\n"]))
    output(build(tmp_path / "check.cc", tmp_path / "check", "g++"))


def test_the_manuals_programs_run(tmp_path):
    page = (ROOT / "docs/python.md").read_text()
    python("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), cwd=tmp_path)
