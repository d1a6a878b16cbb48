"""Stands in for a GPU's side stream, on the CPU."""

from weighpoint.torch import _cuda


class LateStream:
    """Unless it `is_prompt`, its work runs only when something waits for it."""

    spare_bytes = 1 << 30

    def __init__(self, device, is_prompt):
        self.device, self._is_prompt, self._queued = device, is_prompt, []

    def queue(self, work, _read=()):
        self._queued.append(work)
        if self._is_prompt:
            self.finish()
        return self

    def finish(self):
        while self._queued:
            self._queued.pop(0)()

    def follow(self):
        """The CPU has done all that it was given."""

    def keep(self, _tensor):
        pass

    def free_bytes(self):
        return self.spare_bytes

    run = queue
    synchronize = lead = finish


def install(monkeypatch, is_prompt):
    monkeypatch.setattr(_cuda, "side_stream", lambda device: LateStream(device, is_prompt))
