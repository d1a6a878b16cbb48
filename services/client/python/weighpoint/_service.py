"""A connection to a parameter service."""

import atexit
import ctypes
import os
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from . import _c
from ._calls import Owned, array, count, invoke, positive, text
from ._component import Component
from ._errors import Invalid
from ._options import Commit, Declared, Durability, Settings, to_commit, to_declared, to_settings
from ._records import Description, take_descriptions
from ._tensors import to_list

_NAME = "a component's name"
_File = str | os.PathLike[str] | None


def _to_writer(contributor: int, contributors: int | None) -> _c.Writer:
    return _c.Writer(count("contributor", contributor), count("contributors", contributors or 0))


class Service:
    """From connect(). Threads may share it, and leaving its `with` block closes it."""

    def __init__(self, handle: int) -> None:
        self._handle = Owned(handle, _c.service_free)
        self.address: str = _c.address(handle).decode()
        _services.add(self)

    def __repr__(self) -> str:
        return f"<weighpoint.Service at {self.address}>"

    def __enter__(self) -> "Service":
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def close(self, *, timeout: float | None = None) -> None:
        """Ends calls under way, and waits while a private service commits. Pulled weights stay."""
        _services.discard(self)
        invoke(_c.close, self._handle, timeout=timeout)

    def create(
        self,
        name: str,
        weights: Mapping[str, Any],
        optimizer: Mapping[str, Any] | None = None,
        lr_schedule: Mapping[str, Any] | None = None,
        clip_norm: float | None = None,
        gap_aware: bool = False,
        durability: Durability = "step",
        *,
        commit_seconds: float | None = None,
        manual_commits: bool = False,
        window: int = 0,
        independent: bool = False,
        max_staleness: int = 0,
        client_steps: bool = False,
        metadata: bytes = b"",
        contributor: int = 0,
        contributors: int | None = None,
        declare: Sequence[Declared] = (),
        commit: Commit | bool = False,
        timeout: float | None = None,
    ) -> Component:
        """Makes a component at version 0. A name that is taken raises AlreadyExists."""
        settings = Settings(
            optimizer=optimizer,
            lr_schedule=lr_schedule,
            clip_norm=clip_norm,
            gap_aware=gap_aware,
            durability=durability,
            commit_seconds=commit_seconds,
            manual_commits=manual_commits,
            window=window,
            independent=independent,
            max_staleness=max_staleness,
            client_steps=client_steps,
            metadata=metadata,
        )
        options = _c.CreateOptions(
            settings=to_settings(settings),
            writer=_to_writer(contributor, contributors),
            declared=to_declared(declare),
            declared_count=len(declare),
            commit=to_commit(commit),
        )
        alive: list[object] = []
        listed = to_list(weights, alive)
        arguments = text(_NAME, name), listed, len(listed), options
        return Component(self, name, invoke(_c.create, self._handle, *arguments, timeout=timeout))

    def open(
        self,
        name: str,
        *,
        contributor: int = 0,
        contributors: int | None = None,
        timeout: float | None = None,
    ) -> Component:
        """A handle on a component. Writers that share steps each need their own `contributor`.

        With `contributors`, a step waits until each of so many has pushed as often as this one.
        """
        arguments = text(_NAME, name), _to_writer(contributor, contributors)
        handle = invoke(_c.open_component, self._handle, *arguments, timeout=timeout)
        return Component(self, name, handle)

    def load_from_peers(
        self,
        name: str,
        peers: Sequence[str],
        *,
        allow_older: bool = False,
        stall_seconds: float | None = None,
        contributor: int = 0,
        contributors: int | None = None,
        timeout: float | None = None,
    ) -> Component:
        """Has the service copy the most advanced component of this name from other services.

        With no donor it raises NotFound, or Conflict if all that have it are behind this service.
        """
        if isinstance(peers, str) or not isinstance(peers, Sequence):
            raise Invalid(f"peers must be a list of HOST:PORT, not {peers!r}")
        listed = array(ctypes.c_char_p, [text("a peer", each) for each in peers])
        options = _c.LoadOptions(
            allow_older=allow_older,
            stall_seconds=positive("stall_seconds", stall_seconds),
            writer=_to_writer(contributor, contributors),
        )
        arguments = text(_NAME, name), listed, len(listed), options
        handle = invoke(_c.load_from_peers, self._handle, *arguments, timeout=timeout)
        return Component(self, name, handle)

    def describe(self, name: str, *, timeout: float | None = None) -> Description:
        described = invoke(_c.describe, self._handle, text(_NAME, name), timeout=timeout)
        return take_descriptions(described)[0]

    def delete(self, name: str, *, timeout: float | None = None) -> None:
        """Removes a component with its stashes and commits."""
        invoke(_c.delete, self._handle, text(_NAME, name), timeout=timeout)

    def list(self, *, timeout: float | None = None) -> Sequence[Description]:
        """All components, by name."""
        first = ctypes.POINTER(_c.Description)()
        invoke(_c.list_components, self._handle, first, timeout=timeout)
        return take_descriptions(first)


_services: weakref.WeakSet[Service] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """So that a private service's folder is free for the next program when this one has ended."""
    for service in tuple(_services):
        service.close()


def _to_path(what: str, file: _File) -> bytes | None:
    if isinstance(file, os.PathLike):
        return os.fsencode(file)
    return None if file is None else text(what, file)


def connect_options(
    timeout: float | None = None,
    reconnect: float | None = 60,
    tls_cert: _File = None,
    tls_key: _File = None,
    tls_ca: _File = None,
    token_file: _File = None,
    insecure: bool = False,
) -> _c.ConnectOptions:
    return _c.ConnectOptions(
        timeout_seconds=positive("timeout", timeout),
        reconnect_seconds=positive("reconnect", reconnect) if reconnect else -1,
        tls_cert=_to_path("tls_cert", tls_cert),
        tls_key=_to_path("tls_key", tls_key),
        tls_ca=_to_path("tls_ca", tls_ca),
        token_file=_to_path("token_file", token_file),
        insecure=insecure,
    )


def connect(
    where: str | os.PathLike[str],
    *,
    timeout: float | None = None,
    reconnect: float | None = 60,
    shared_memory: bool = True,
    memory: str | int | None = None,
    threads: int | None = None,
    tls_cert: _File = None,
    tls_key: _File = None,
    tls_ca: _File = None,
    token_file: _File = None,
    insecure: bool = False,
) -> Service:
    """Connects to HOST:PORT, or starts a private service on a folder.

    `timeout` is each call's, in seconds, and `reconnect` is how long a call waits for a service
    that has gone away. `memory` and `threads` are a private service's options.
    The four files are by default $WEIGHPOINT_TLS_CERT and so on, and "" is none. A host that is
    not loopback needs `tls_ca` with a token or a certificate, or else `insecure`.
    """
    if isinstance(where, os.PathLike) or (isinstance(where, str) and where.startswith("~")):
        place = os.fsencode(os.path.abspath(os.path.expanduser(where)))
    else:
        place = text("a service", where)
    options = connect_options(timeout, reconnect, tls_cert, tls_key, tls_ca, token_file, insecure)
    options.no_shared_memory = not shared_memory
    options.memory = None if memory is None else str(memory).encode()
    options.threads = count("threads", threads or 0, 32)
    return Service(invoke(_c.connect, place, options))
