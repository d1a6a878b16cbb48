"""Calls into the library: Python's values as C's, failures as exceptions, and Ctrl-C."""

import ctypes
import json
import operator
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

from . import _c
from ._errors import BY_CODE, Error, Invalid


class Owned:
    """Something of the library's, freed with the last reference. It passes as an argument."""

    def __init__(self, value: Any, free: Callable[[Any], None]) -> None:
        self.value = value
        self._as_parameter_ = ctypes.c_void_p(value) if isinstance(value, int) else value
        self._free = free

    def __del__(self) -> None:
        # In a cycle, the collector may finalize what refers to this afterwards.
        value, self.value = self.value, None
        self._free(value)

    def __deepcopy__(self, memo: object) -> "Owned":
        return self

    def __reduce__(self) -> Any:
        raise TypeError("a connection or a handle cannot be pickled: connect again instead")


class _Caller:
    """A wp_call whose callback lets signal handlers run, and keeps what they raise.

    A function would not do: a handler runs as it is entered, before any `try`. A generator is
    resumed inside its own.
    """

    def __init__(self) -> None:
        self.raised: BaseException | None = None
        watcher = self._watch()
        next(watcher)
        self.interruptible = _c.Call(interrupted=_c.Interrupted(watcher.send))
        self.plain = _c.Call()

    def _watch(self) -> Generator[bool, Any, None]:
        while True:
            try:
                while True:
                    yield self.raised is not None
            except GeneratorExit:
                return
            except BaseException as raised:
                self.raised = raised


_idle_callers: list[_Caller] = []


def invoke(function: Any, *arguments: Any, timeout: float | None = None) -> Any:
    """Calls a function that ends with a wp_call. The GIL is released meanwhile."""
    try:
        caller = _idle_callers.pop()
    except IndexError:
        caller = _Caller()
    is_main = threading.current_thread() is threading.main_thread()
    call = caller.interruptible if is_main else caller.plain
    call.timeout_seconds = positive("timeout", timeout)
    result = function(*arguments, call)
    if caller.raised:
        raised, caller.raised = caller.raised, None
        raise raised
    if call.code:
        raise BY_CODE.get(call.code, Error)(call.message.decode(errors="replace"))
    _idle_callers.append(caller)
    return result


def count(name: str, value: Any, bits: int = 64) -> int:
    """ctypes would wrap a number that does not fit."""
    try:
        if 0 <= (whole := operator.index(value)) < 1 << bits:
            return whole
    except TypeError:
        pass
    raise Invalid(f"{name} must be a whole number from 0 to 2**{bits} - 1, not {value!r}")


def number(name: str, value: Any) -> float:
    if not isinstance(value, str | bytes):
        try:
            return float(value)
        except (TypeError, ValueError):
            pass
    raise Invalid(f"{name} must be a number, not {value!r}")


def positive(name: str, value: Any) -> float:
    """For an option whose default is None here and 0 in C."""
    if value is None:
        return 0
    if (result := number(name, value)) > 0:
        return result
    raise Invalid(f"{name} must be more than 0, or None, not {value!r}")


def choice(name: str, value: Any, choices: Sequence[str]) -> int:
    if value not in choices:
        raise Invalid(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return choices.index(value)


def text(what: str, value: Any) -> bytes:
    if not isinstance(value, str) or "\0" in value:
        raise Invalid(f"{what} must be a string with no NUL, not {value!r}")
    return value.encode(errors="surrogatepass")


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers
        return value.tolist()
    raise TypeError(f"{value!r} is not a number, text, list or mapping")


def to_json(name: str, value: Mapping[str, Any] | None) -> bytes | None:
    if value is None:
        return None
    if not isinstance(value, Mapping):
        raise Invalid(f"{name} must be a mapping, not {value!r}")
    for key, item in value.items():
        try:
            json.dumps(item, default=_plain, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise Invalid(f"{name}.{key}: {error}") from None
    return json.dumps(value, default=_plain).encode()


def to_bytes(value: bytes) -> _c.Bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise Invalid(f"metadata must be bytes, not {type(value).__name__}")
    value = bytes(value)
    return _c.Bytes(ctypes.create_string_buffer(value), len(value))


def from_bytes(value: _c.Bytes) -> bytes:
    return ctypes.string_at(value.data, value.size)


def array(kind: Any, items: Sequence[Any]) -> Any:
    return (kind * len(items))(*items)


def optional_count(name: str, value: int | None) -> Any:
    return None if value is None else ctypes.pointer(ctypes.c_uint64(count(name, value)))
