"""An optimizer whose steps run in the service."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.optim.optimizer import ParamsT

from .._calls import choice, positive
from .._errors import Conflict, Error, Invalid, Unsupported
from .._options import Durability, Predictor
from .._records import StepResult
from . import _definition, _masters, _moments
from ._bound import Bound
from ._connection import Location
from ._parameters import Groups, Named, check_shapes
from ._roster import Roster
from ._sides import PREDICTED

_RECOVERY_SECONDS = 60


def _with_gradients(groups: Groups) -> list[torch.Tensor]:
    found = []
    for group in groups:
        for each in group["params"]:
            if (gradient := each.grad) is not None:
                if gradient.layout is not torch.strided:
                    raise Unsupported("sparse gradients need PyTorch's own optimizer, in Durable")
                found.append(each)
    return found


class Served(Bound):
    """It comes before one of PyTorch's classes, which takes and checks the other arguments."""

    def __init__(
        self,
        params: ParamsT,
        *arguments: Any,
        service: Location,
        name: str,
        resume: bool = False,
        durability: Durability = "commit",
        clip_norm: float | None = None,
        delay: int = 0,
        predict: Predictor = "linear",
        commit_seconds: float | None = 300,
        distributed: bool = True,
        **options: Any,
    ) -> None:
        if delay not in (0, 1):
            raise Invalid(f"delay must be 0 or 1, not {delay!r}")
        choice("predict", predict, ("msnag", "linear"))
        super().__init__(params, *arguments, **options)
        self._step_supports_amp_scaling = False  # which fused=True claims
        self._clip_norm = positive("clip_norm", clip_norm) or None
        self._predict = predict if delay else None
        self._predicted: Named | None = None  # what true_weights() has set aside
        self._has_other_state = False  # than the one that it resumed
        self._roster = Roster(self.param_groups)
        self._start(service, name, resume, durability, commit_seconds, distributed)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        if self._component is None:
            return
        try:
            if self._stepper:
                self._reconcile()
            else:
                roster = Roster(self.param_groups)
                check_shapes(roster.all, self.component.shapes, self.name)
                self._roster = roster
                self._load(self._loaded_tag)
        except Error:
            self.param_groups.pop()
            raise
        self._buffers.follow(self._roster.all)

    # ---- Steps

    @property
    def last_step(self) -> StepResult | None:
        """The service's last answer, with `grad_norm`, `skipped` and `skipped_steps`."""
        return self._stepper.last if self._stepper else None

    def _step(self, closure: Callable[[], Any] | None) -> Any:
        if self._predicted is not None:
            raise Conflict("a step cannot be taken within true_weights()")
        with torch.enable_grad():
            loss = closure() if closure else None
        stepping = _with_gradients(self.param_groups)
        rates = _definition.read_rates(self.param_groups)
        with torch.no_grad():
            self._reconcile()
            self._check_resumed_whole()
            is_sent = self._options == self._sent_options
            definition = None if is_sent else self._define(self._roster)
            self._lent, self._is_cut_off = None, True
            try:
                self._ready().step(rates=rates, optimizer=definition)
            except BaseException:
                self._recover()
                raise
        self._sent_options = self._options
        torch.autograd.graph.increment_version(stepping)
        return loss

    def _check_resumed_whole(self) -> None:
        if self._overwrote_weights and self._has_other_state:
            raise Conflict(
                "resume=True replaced the model's weights by the commit's, and then another "
                "checkpoint's optimizer state was loaded: load the model after the optimizer is "
                "made, or give a Trainer weighpoint.torch.TrainerCallback"
            )
        self._overwrote_weights = False

    def _recover(self) -> None:
        """After a step that failed or was interrupted, and so may or may not have counted."""
        if self._predict or not self._stepper:
            return
        with suppress(Error):
            self.component.settle(timeout=_RECOVERY_SECONDS)
            _masters.copy_in(self._roster.live, self.component.pull(timeout=_RECOVERY_SECONDS))
            self._stepper.mirror.capture()
            self._is_cut_off = self.component.version != self.steps
            self.steps = self.component.version

    # ---- True weights

    def _reconcile(self, with_frozen: bool = False) -> set[str]:
        changed = super()._reconcile(with_frozen)
        self._overwrote_weights &= not changed
        if self._predicted:
            self._predicted = {k: v for k, v in self._predicted.items() if k not in changed}
        return changed

    def _show(self, weights: Mapping[str, Any]) -> None:
        _masters.copy_in(self._roster.live, weights)
        self._ready().mirror.capture()

    def _finish(self) -> None:
        if self._predict:
            self._reconcile()
            self._show(self.component.pull())

    @contextmanager
    def true_weights(self) -> Iterator[None]:
        if not self._predict or self._predicted is not None:
            yield
            return
        self._reconcile()
        self._predicted = {
            name: each.detach().to("cpu", copy=True) for name, each in self._roster.live.items()
        }
        try:
            self._finish()
            yield
        finally:
            if self._component:
                self._reconcile()
                self._show(self._predicted)
            self._predicted = None

    # ---- Commits

    def _save(self, tag: int) -> None:
        self._reconcile(with_frozen=True)
        if self._predict:
            shown = self._roster.live | (self._predicted or {})
            self._ranks.lead(lambda: PREDICTED.store(self.component, tag, shown))

    def _let_go(self) -> None:
        if self._stepper and self._ranks.size == 1:
            with suppress(Error):
                self._stepper.wait()
        self._component = self._stepper = None

    # ---- PyTorch's view of the state

    def state_dict(self) -> dict[str, Any]:
        if self._reference is None:
            return super().state_dict()
        lent, self._lent = self._lent, defaultdict(dict)
        try:
            return self._with_reference(super().state_dict())
        finally:
            self._lent = lent

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Moments stay fp32 and off the device, so they go round PyTorch's own loading."""
        self._ready()
        before = self.param_groups, self._lent, self._lent_signature
        given: dict[str, Any] = {}

        def withhold(_: object, loaded: dict[str, Any]) -> dict[str, Any]:
            given.update(loaded)
            self._lent = defaultdict(dict)
            return {**loaded, "state": {}}

        try:
            with (
                self.register_load_state_dict_pre_hook(withhold),
                self.register_load_state_dict_post_hook(lambda _: self._take(given), prepend=True),
            ):
                super().load_state_dict(state_dict)
        except BaseException:
            self.param_groups, self._lent, self._lent_signature = before
            raise

    def _take(self, loaded: dict[str, Any]) -> None:
        for group in self.param_groups:
            if missing := self.defaults.keys() - group.keys() - {"differentiable"}:
                raise Invalid(f"the state_dict is another optimizer's: it has no {min(missing)}")
        self._read_options()
        self._lent = None
        if self._follow_reference(loaded):
            return
        numbers = [number for group in loaded["param_groups"] for number in group["params"]]
        parameters = [each for group in self.param_groups for each in group["params"]]
        pairs = zip(parameters, numbers, strict=True)
        entries = defaultdict(dict, {p: loaded["state"].get(n, {}) for p, n in pairs})
        is_other = self._overwrote_weights and not all(
            _moments.are_equal(self.state[each], entry) for each, entry in entries.items()
        )
        self.state = entries
        self._reconcile()
        self._has_other_state |= is_other
