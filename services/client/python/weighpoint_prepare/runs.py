"""Tokens on their way to the program, which writes the token file.

A run is a count, flags and that many ids, each of 32 bits. The flags are those of
services/worker/data/token_file.h: FIRST is for the run's first token, and NO_LOSS for all.
"""

from array import array

FIRST = 1 << 31
NO_LOSS = 1 << 30
END = bytes(8)


def pack(ids: list[int], flags: int = 0) -> bytes:
    run = array("I", (len(ids), flags))
    run.fromlist(ids)
    return run.tobytes() if ids else b""
