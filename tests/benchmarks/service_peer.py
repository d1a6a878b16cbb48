"""The service benchmark's peers: a parameter server on torch.distributed.rpc, and a bare socket."""

import contextlib
import multiprocessing
import os
import socket
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch.distributed import rpc

Call = Callable[[], object]

# TensorPipe's transports and channels. "uv" is TCP, "mpt_uv" spreads a tensor over several
# connections, "cma" copies it straight from one process to the other, and "shm" is a polled ring.
OVER_TCP = {"uv": (["uv"], ["basic"]), "mpt_uv": (["uv"], ["mpt_uv", "basic"])}
ON_ONE_HOST = {"uv, cma": (["uv"], ["cma", "basic"]), "shm, cma": (["shm", "uv"], ["cma", "basic"])}

_held = {}


def _create(elements: int, options: dict) -> None:
    _held["weights"] = weights = torch.zeros(elements)
    _held["optimizer"] = torch.optim.AdamW([weights], fused=True, **options)


def _step(gradient: torch.Tensor) -> torch.Tensor:
    _held["weights"].grad = gradient
    _held["optimizer"].step()
    return _held["weights"]


def _save(path: str) -> None:
    with open(path, "wb") as file:
        torch.save([_held["weights"], _held["optimizer"].state_dict()], file)
        file.flush()
        os.fsync(file.fileno())


def save(path: os.PathLike) -> None:
    """Has the server make its weights and optimizer state durable."""
    rpc.rpc_sync("rank1", _save, (os.fspath(path),))


def _join(rank: int, port: int, route: tuple) -> None:
    os.environ.update(TP_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    warnings.filterwarnings("ignore", module="torch.distributed")
    options = rpc.TensorPipeRpcBackendOptions(
        num_worker_threads=1,
        init_method=f"tcp://127.0.0.1:{port}",
        _transports=route[0],
        _channels=route[1],
    )
    rpc.init_rpc(f"rank{rank}", rank=rank, world_size=2, rpc_backend_options=options)


def _serve(port: int, route: tuple) -> None:
    _join(1, port, route)
    rpc.shutdown()


@contextlib.contextmanager
def process(target: Callable, *arguments: object, patience: float = 10) -> Iterator[None]:
    child = multiprocessing.get_context("spawn").Process(target=target, args=arguments)
    child.start()
    try:
        yield
        child.join(patience)
    finally:
        child.kill()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def parameter_server(route: tuple) -> Iterator[Callable[[np.ndarray, dict], Call]]:
    """Yields a function that makes a model, and returns a call that pushes, steps and pulls."""

    def start(values: np.ndarray, options: dict) -> Call:
        gradient = torch.from_numpy(values)
        rpc.rpc_sync("rank1", _create, (len(gradient), options))
        return lambda: rpc.rpc_sync("rank1", _step, (gradient,))

    port = free_port()
    with process(_serve, port, route):
        _join(0, port, route)
        yield start
        rpc.shutdown()


def _receive(link: socket.socket, room: np.ndarray) -> bool:
    rest = memoryview(room)
    while rest and (size := link.recv_into(rest)):
        rest = rest[size:]
    return not rest


def _echo(port: int, size: int) -> None:
    room = np.ones(size, np.uint8)
    with socket.create_connection(("127.0.0.1", port)) as link:
        while _receive(link, room):
            link.sendall(room)


@contextlib.contextmanager
def bare_socket(size: int) -> Iterator[Call]:
    """Yields a call that sends so many bytes to another process and gets them back."""
    sent, room = np.ones(size, np.uint8), np.ones(size, np.uint8)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        process(_echo, listener.getsockname()[1], size),
        listener.accept()[0] as link,
    ):
        yield lambda: (link.sendall(sent), _receive(link, room))
