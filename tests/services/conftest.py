"""Real services, reached through the Python package over shared memory and over TCP."""

import os
import signal
from pathlib import Path

import pytest

import weighpoint
from tests.end_to_end.conftest import Weighpoint, status_bytes
from tests.services.relay import Relay


class Server:
    """A `weighpoint serve` that can be stopped, and started again on its folder and port."""

    def __init__(self, folder, *options, env=None):
        self.runner = Weighpoint(folder)
        self.options = options
        self.env = env
        self.address = "127.0.0.1:0"
        self.start()

    def start(self):
        self.process, self.address = self.runner.serve(
            *self.options, listen=self.address, env=self.env
        )

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stall(self):
        """Returns once every thread has stopped."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def crash(self):
        self.kill()
        self.start()

    def restart(self):
        self.process.terminate()
        self.runner.finish(self.process)
        self.start()

    def read(self, name):
        return Path(f"/proc/{self.process.pid}/{name}").read_text()

    def status_bytes(self, field):
        return status_bytes(self.process.pid, field)

    def shared_regions(self):
        return self.read("maps").count("memfd:weighpoint")


@pytest.fixture
def serve(tmp_path_factory):
    """Starts services of the test's own, with these options."""
    started = []

    def start(*options, env=None):
        started.append(Server(tmp_path_factory.mktemp("service"), *options, env=env))
        return started[-1]

    yield start
    for each in started:
        each.runner.close()


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture(scope="module")
def common_server(tmp_path_factory):
    started = Server(tmp_path_factory.mktemp("service"))
    yield started
    started.runner.close()


@pytest.fixture(params=["shared memory", "tcp"])
def shared_memory(request):
    return request.param == "shared memory"


@pytest.fixture
def service(request, common_server, shared_memory):
    """Of the test's own `server` if it asks for one, else of one that it finds empty."""
    is_own = "server" in request.fixturenames
    address = (request.getfixturevalue("server") if is_own else common_server).address
    with weighpoint.connect(address, shared_memory=shared_memory, timeout=60) as connected:
        for left in connected.list():
            connected.delete(left.name)
        yield connected


@pytest.fixture
def relay(server):
    with Relay(server.address) as running:
        yield running
