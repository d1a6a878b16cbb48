"""What copies beside compute need of CUDA."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from types import SimpleNamespace
from typing import Protocol

import torch

from .._errors import Exhausted


class Fence(Protocol):
    """A point in a stream."""

    def synchronize(self) -> None: ...


class SideStream:
    """Runs beside the current stream of a GPU."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    def follow(self) -> None:
        """What it gets from now on comes after all that the current stream has."""
        self._stream.wait_stream(torch.cuda.current_stream(self.device))

    def lead(self) -> None:
        """What the current stream gets from now on comes after all that it has."""
        torch.cuda.current_stream(self.device).wait_stream(self._stream)

    def keep(self, tensor: torch.Tensor) -> None:
        """Once that is freed, its memory waits for this stream."""
        tensor.record_stream(self._stream)

    def queue(self, work: Callable[[], object]) -> Fence:
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            work()
        fence: Fence = self._stream.record_event()
        return fence

    def run(self, work: Callable[[], object], read: Iterable[torch.Tensor]) -> Fence | None:
        """Queues `work` after all that the current stream has, unless that is being captured."""
        with torch.cuda.device(self.device):
            if torch.cuda.is_current_stream_capturing():
                return None
        self.follow()
        for each in read:
            self.keep(each)
        return self.queue(work)

    def free_bytes(self) -> int:
        """Of its GPU, beside what PyTorch's allocator holds."""
        return torch.cuda.mem_get_info(self.device)[0]

    def finish(self) -> None:
        self._stream.synchronize()


def side_stream(device: torch.device) -> SideStream | None:
    return SideStream(device) if device.type == "cuda" else None


def fence(device: torch.device) -> Fence:
    """After all that the current stream has."""
    event: Fence = torch.cuda.current_stream(device).record_event()
    return event


def tensor_at(address: int, count: int, dtype: torch.dtype) -> torch.Tensor:
    """Memory of the current GPU that something else owns."""
    form = {"shape": (count * dtype.itemsize,), "typestr": "|u1", "data": (address, False)}
    memory = SimpleNamespace(__cuda_array_interface__={**form, "version": 2})
    return torch.as_tensor(memory, device="cuda").view(dtype)


def pin(address: int, size: int) -> None:
    if code := int(torch.cuda.cudart().cudaHostRegister(address, size, 1)):  # type: ignore[no-untyped-call]
        raise Exhausted(f"cannot pin {size} bytes of host memory: CUDA error {code}")


def try_to_pin(address: int, size: int) -> bool:
    try:
        pin(address, size)
    except Exhausted:
        with suppress(RuntimeError):
            torch.ones(1, device="cuda")  # the next launch reports CUDA's last error, and clears it
        return False
    return True


def unpin(address: int) -> None:
    torch.cuda.cudart().cudaHostUnregister(address)  # type: ignore[no-untyped-call]
