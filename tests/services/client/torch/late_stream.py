"""Stands in for a GPU's side stream, on the CPU."""

from weighpoint.torch import _cuda


class LateStream:
    """Unless it `is_prompt`, its work runs only when something waits for it."""

    def __init__(self, device, is_prompt):
        self.device, self._is_prompt, self._queued = device, is_prompt, []

    def run(self, work, _read):
        self._queued.append(work)
        if self._is_prompt:
            self.finish()
        return self

    def finish(self):
        while self._queued:
            self._queued.pop(0)()

    synchronize = finish


def install(monkeypatch, is_prompt):
    monkeypatch.setattr(_cuda, "side_stream", lambda device: LateStream(device, is_prompt))
