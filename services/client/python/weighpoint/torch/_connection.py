"""One connection on each rank, from an address or a folder."""

import os
import socket
import weakref

from .._errors import Unsupported
from .._service import Service, connect
from ._ranks import Ranks

Location = str | os.PathLike[str] | Service

# A folder takes one service at a time, so the optimizers of a process share it.
_private: weakref.WeakValueDictionary[str, Service] = weakref.WeakValueDictionary()


def _is_folder(place: Location) -> bool:
    if isinstance(place, str):
        return bool(place) and ("/" in place or ":" not in place)
    return isinstance(place, os.PathLike)


def reach(place: Location, ranks: Ranks) -> Service:
    """For a folder the leader starts the service, which ends with its last user there."""
    if isinstance(place, Service):
        return place
    if not _is_folder(place):
        return connect(place)
    if len(set(ranks.gather(socket.gethostname()))) > 1:
        raise Unsupported("a folder serves one host; give the address of a `weighpoint serve`")
    folder = os.path.realpath(os.path.expanduser(place))
    started: list[Service] = []

    def start() -> str:
        started.append(_private.get(folder) or connect(folder))
        _private[folder] = started[0]
        return started[0].address

    address = ranks.lead(start)
    if started:
        return started[0]
    return connect(address, tls_cert="", tls_key="", tls_ca="", token_file="")
