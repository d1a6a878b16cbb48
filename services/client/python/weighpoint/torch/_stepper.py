"""Runs steps on the service, at once or one behind the loop."""

import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from .._component import Component
from .._options import Predictor, Pull
from .._records import StepResult
from ._mirror import Mirror


class Stepper:
    """With a `predict`or, step t shows version t - 1 predicted one step, while t is being made."""

    def __init__(self, component: Component, mirror: Mirror, predict: Predictor | None) -> None:
        self.mirror = mirror
        self.last: StepResult | None = None
        self._component = component
        self._view: dict[str, Any] = {"ahead": 1, "predict": predict} if predict else {}
        self._thread = ThreadPoolExecutor(1, "weighpoint") if predict else None
        self._flight: Future[StepResult] | None = None
        self._has_prediction = False

    def _report(self, result: StepResult) -> None:
        result.weights = None
        self.last = result
        if result.skipped:
            warnings.warn(
                f"step {result.version} of {self._component.name!r} was skipped, as its gradient "
                f"is not finite ({result.skipped_steps} so far)",
                RuntimeWarning,
                stacklevel=2,
            )

    def wait(self) -> None:
        """Until the service has applied every step."""
        if self._flight is None:
            return
        self._flight.exception()  # if Ctrl-C ends this, the step is still there to wait for
        flight, self._flight = self._flight, None
        result = flight.result()
        self._has_prediction = True
        self._report(result)

    def start_afresh(self) -> None:
        """For when the component's state was replaced by one that agrees with the parameters."""
        self.mirror.follow_storage()
        self.mirror.capture()
        self._has_prediction = False

    def _order(self, gradients: Mapping[str, Any], **arguments: Any) -> Callable[[], StepResult]:
        pull = Pull(out=self.mirror.open_incoming(), **self._view) if self.mirror.names else False

        def take() -> StepResult:
            result = self._component.step(gradients, pull=pull, **arguments)
            self.mirror.release_gradients()
            self.mirror.send_ahead()
            return result

        return take

    def step(self, **arguments: Any) -> None:
        """The last step must have been waited for."""
        gradients = self.mirror.take_gradients()
        if self._thread is None:
            result = self._order(gradients, **arguments)()
            self.mirror.show()
            self._report(result)
            return
        if not self._has_prediction and self.mirror.names:
            self._component.pull(out=self.mirror.open_incoming(), ignore_pending=True, **self._view)
        self._has_prediction = False
        self.mirror.show()
        self._flight = self._thread.submit(self._order(gradients, **arguments))
