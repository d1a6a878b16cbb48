"""A step with stubs that grpcio-tools generates, and its peer: a grpcio server that only echoes."""

import contextlib
import importlib
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import grpc
import numpy as np
from grpc_tools import protoc

from tests.benchmarks.service_peer import Call, free_port, process

PROTO = Path(__file__).resolve().parents[2] / "proto"
MESSAGE_BYTES = 1 << 20


def _pieces(values: np.ndarray) -> Iterator[bytes]:
    data = values.data.cast("B")
    return (bytes(data[at : at + MESSAGE_BYTES]) for at in range(0, len(data), MESSAGE_BYTES))


def _stubs() -> tuple:
    with tempfile.TemporaryDirectory() as folder, mock.patch("sys.path", [folder, *sys.path]):
        outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
        assert protoc.main(["protoc", f"-I{PROTO}", *outputs, "parameters.proto"]) == 0
        return tuple(map(importlib.import_module, ("parameters_pb2", "parameters_pb2_grpc")))


@contextlib.contextmanager
def stepping(address: str, component: str, gradient: np.ndarray) -> Iterator[Call]:
    messages, services = _stubs()

    def requests() -> Iterator[object]:
        fields = {"component": component, "gradient": {}, "weights": {}}
        for piece in _pieces(gradient):
            yield messages.StepRequest(data=piece, **fields)
            fields = {}

    with grpc.insecure_channel(address) as channel:
        step = services.ParametersStub(channel).Step
        yield lambda: [answer.data for answer in step(requests())]


def _serve_echo(port: int) -> None:
    echo = grpc.stream_stream_rpc_method_handler(lambda pieces, _: iter(list(pieces)))
    handler = grpc.method_handlers_generic_handler("peer", {"Echo": echo})
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()


@contextlib.contextmanager
def echoing(values: np.ndarray) -> Iterator[Call]:
    port = free_port()
    with (
        process(_serve_echo, port, patience=0),
        grpc.insecure_channel(f"127.0.0.1:{port}") as channel,
    ):
        echo = channel.stream_stream("/peer/Echo")
        yield lambda: list(echo(_pieces(values), wait_for_ready=True))
