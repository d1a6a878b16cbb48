"""An optimizer whose steps run in the service."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import torch
from torch.optim.optimizer import ParamsT

from .._calls import choice, positive
from .._errors import Conflict, Error, Invalid, Unsupported
from .._options import Durability, Predictor
from .._records import Description, StepResult
from .._service import Service
from . import _definition, _masters, _moments, _parameters, _predictions
from ._connection import Place
from ._definition import Options
from ._mirror import Mirror
from ._moments import Entry
from ._optimizer import Optimizer
from ._parameters import Named
from ._stepper import Stepper

Entries = defaultdict[torch.Tensor, Entry]

_RECOVERY_SECONDS = 60


class Served(Optimizer):
    """It comes before one of PyTorch's classes, which takes and checks the other arguments."""

    _kind: ClassVar[str]  # the service's name for it

    def __init__(
        self,
        params: ParamsT,
        *arguments: Any,
        service: Place,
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
        self._stepper: Stepper | None = None  # None while a resume waits for further groups
        self._predicted: Named | None = None  # what true_weights() has set aside
        self._live: set[str] = set()  # the parameters that have state; it only grows
        self._parameters: Named = {}
        self._lent: Entries | None = None  # what `state` has handed out since the last step
        self._read_groups()
        self._start(service, name, resume, durability, commit_seconds, distributed)

    # ---- The optimizer as the service knows it

    def _read_groups(self) -> None:
        named = _parameters.name_parameters(self.param_groups)
        parameters = {name: each for group in named for name, each in group.items()}
        _parameters.check_not_replaced(self._parameters, parameters)
        _parameters.check_dtypes(parameters)
        self._named, self._parameters = named, parameters
        self._live |= {name for name, each in parameters.items() if each.requires_grad}

    def _live_parameters(self) -> Named:
        return {name: each for name, each in self._parameters.items() if name in self._live}

    def _read_options(self) -> list[Options]:
        return _definition.read_options(self.param_groups, self.defaults)

    def _define(self) -> Options:
        options = self._read_options()
        return _definition.define(self._kind, self.param_groups, options, self._named, self._live)

    def _storages(self) -> list[list[tuple[int, int]]]:
        return [[(id(p), p.data_ptr()) for p in group["params"]] for group in self.param_groups]

    def _forms(self) -> list[list[object]]:
        return [
            [(name, id(p), p.shape, p.dtype, p.device) for name, p in group.items()]
            for group in self._named
        ]

    def _create(self, service: Service, **settings: Any) -> None:
        definition = self._define()
        service.create(
            self.name, self._parameters, definition, clip_norm=self._clip_norm, **settings
        )

    def _check_stored(self, described: Description) -> None:
        kind = (described.settings.optimizer or {}).get("type", "an optimizer of its client's")
        if kind != self._kind:
            raise Invalid(f"component {self.name!r} has {kind}, not {self._kind}")
        _parameters.check_shapes(self._parameters, described.shapes, self.name)

    def _load(self, tag: int | None) -> None:
        self._tag, self._stepper, self._lent = tag, None, None
        stored = self.component.describe().settings
        if self.steps or tag or self._resumed is not None or self._ranks.rank:
            _masters.copy_in(self._parameters, self.component.pull())
        if self.component.shapes.keys() - self._parameters.keys():
            return
        self._live |= _definition.live_names(stored.optimizer or {})
        main = self.component
        if tag and self._predict and self._ranks.lead(lambda: _predictions.rewind(main, tag)):
            _masters.copy_in(self._parameters, _predictions.fetch(main))
        self._bind()
        # The options wait for the next step, since track() or a scheduler may yet change them.
        members, self._sent_options = _definition.split(stored.optimizer or {})
        wanted = _definition.split(self._define())[0], self._clip_norm, self._durability
        self._is_outdated = (members, stored.clip_norm, stored.durability) != wanted

    def _bind(self) -> None:
        """Starts over from a component that agrees with the parameters and the groups."""
        self._stepper = None  # frees its rooms for the next
        mirror = Mirror(
            self.component, self._live_parameters(), self._ranks, overlap=bool(self._predict)
        )
        self._stepper = Stepper(self.component, mirror, self._predict)
        self._bound_storages, self._bound_forms = self._storages(), self._forms()
        self._bound_live = set(self._live)

    def _rewrite(self, changed: set[str], entries: Entries | None) -> None:
        """On the leader: replaces the state by one that has all that was changed here."""
        state = self.component.get_state()
        _masters.take_weights(state, self._parameters, changed)
        if entries is not None:
            given = {name: entries.get(each, {}) for name, each in self._parameters.items()}
            _masters.take_entries(state, self._kind, given)
        definition = self._define()
        _masters.fit_moments(state, definition)
        state.settings = dataclasses.replace(
            state.settings,
            optimizer=definition,
            clip_norm=self._clip_norm,
            durability=self._durability,
        )
        self.component.set_state(state)

    def _ready(self) -> Stepper:
        """With no step under way."""
        if self._stepper is None:
            missing = self.component.shapes.keys() - self._parameters.keys()
            raise Invalid(
                f"component {self.name!r} has parameters that this optimizer lacks, such as "
                f"{min(missing, default=None)!r}: add their groups first"
            )
        try:
            self._stepper.wait()
        except Error:
            self._is_outdated = self._is_cut_off = True
            self.steps = self.component.version
            raise
        return self._stepper

    def _find_changes(self, mirror: Mirror, with_frozen: bool) -> tuple[set[str], bool]:
        """The parameters with new values, and whether the mirror no longer fits them."""
        if (storages := self._storages()) != self._bound_storages:
            self._read_groups()
            if (forms := self._forms()) != self._bound_forms:
                old = {form for group in self._bound_forms for form in group}
                new = {form[0] for group in forms for form in group if form not in old}  # type: ignore[index]
                return new | mirror.changed(), True
            mirror.follow_storage()
            self._bound_storages = storages
        changed = mirror.changed()
        if with_frozen and self._ranks.rank == 0 and len(self._live) < len(self._parameters):
            frozen = {name: p for name, p in self._parameters.items() if name not in self._live}
            changed |= _masters.differing(frozen, self.component.pull(names=frozen))
        return changed, False

    def _keeps_other_moments(self) -> bool:
        return any(
            _definition.unused_moments(self._kind, old)
            != _definition.unused_moments(self._kind, new)
            for old, new in zip(self._sent_options, self._read_options(), strict=False)
        )

    def _reconcile(self, with_frozen: bool = False) -> set[str]:
        """Tells the service what was changed behind its back, and gives the parameters' names."""
        stepper = self._ready()
        changed, is_unfit = self._find_changes(stepper.mirror, with_frozen)
        entries = self._changed_entries()
        self._live |= {
            name
            for name in self._parameters.keys() - self._live
            if self._parameters[name].grad is not None
            or (entries and entries.get(self._parameters[name]))
        }
        is_unfit = is_unfit or self._live != self._bound_live
        is_outdated = self._is_outdated or entries is not None or self._keeps_other_moments()
        if not self._ranks.any([is_unfit or is_outdated or bool(changed)])[0]:
            return changed
        for names, live, unfit in self._ranks.gather((changed, self._live, is_unfit)):
            changed, self._live, is_unfit = changed | names, self._live | live, is_unfit or unfit
        changed |= self._parameters.keys() - self._bound_live  # no mirror has watched these
        self._change(lambda: self._rewrite(changed, entries))
        self._lent, self._is_outdated, self._sent_options = None, False, self._read_options()
        for name in changed & (self._predicted or {}).keys():
            del (self._predicted or {})[name]
        if is_unfit:
            del stepper
            self._bind()
        else:
            stepper.mirror.capture()
            stepper.forget_prediction()
        return changed

    # ---- Steps

    @property
    def last_step(self) -> StepResult | None:
        """The service's last answer, with `grad_norm`, `skipped` and `skipped_steps`."""
        return self._stepper.last if self._stepper else None

    def _step(self, closure: Callable[[], Any] | None) -> Any:
        if self._predicted is not None:
            raise Conflict("a step cannot be taken within true_weights()")
        with torch.enable_grad():  # type: ignore[no-untyped-call]
            loss = closure() if closure else None
        stepping = [p for group in self.param_groups for p in group["params"] if p.grad is not None]
        if any(each.grad.layout != torch.strided for each in stepping):
            raise Unsupported("sparse gradients need PyTorch's own optimizer, inside Durable")
        options, rates = self._read_options(), _definition.read_rates(self.param_groups)
        with torch.no_grad():
            self._reconcile()
            definition = self._define() if options != self._sent_options else None
            self._lent, self._is_cut_off = None, True
            try:
                self._ready().step(rates=rates, optimizer=definition)
            except BaseException:
                self._recover()
                raise
        self._sent_options = options
        torch.autograd.graph.increment_version(stepping)
        return loss

    def _recover(self) -> None:
        """After a step that failed or was interrupted, and so may or may not have counted."""
        if self._predict or not self._stepper:
            return
        with suppress(Error):
            self.component.settle(timeout=_RECOVERY_SECONDS)
            _masters.copy_in(self._parameters, self.component.pull(timeout=_RECOVERY_SECONDS))
            self._stepper.mirror.capture()
            self._is_cut_off = self.component.version != self.steps
            self.steps = self.component.version

    def _show(self, weights: Any) -> None:
        _masters.copy_in(self._live_parameters(), weights)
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
            name: self._parameters[name].detach().to("cpu", copy=True) for name in self._live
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
            shown = self._live_parameters() | (self._predicted or {})
            self._ranks.lead(lambda: _predictions.store(self.component, tag, shown))

    def _tidy(self) -> None:
        _predictions.tidy(self.component)

    def _let_go(self) -> None:
        if self._stepper and self._ranks.size == 1:
            with suppress(Error):
                self._stepper.wait()
        self._component = self._stepper = None

    # ---- PyTorch's view of the state

    @property
    def state(self) -> Entries:  # type: ignore[override]
        """Fetched when it is first read after a step. Changes go back with the next step."""
        if self._lent is None:
            self._ready()
            state = self.component.get_state()
            self._lent = defaultdict(dict)
            for name in self._parameters.keys() & state.weights.keys():
                if entry := _moments.to_entry(
                    self._kind, state.moments[name], state.counters[name]
                ):
                    self._lent[self._parameters[name]] = entry
            self._lent_signature: list[object] | None = _moments.signature(self._lent)
        return self._lent

    @state.setter
    def state(self, entries: Entries) -> None:
        self._lent, self._lent_signature = entries, None

    def _changed_entries(self) -> Entries | None:
        if self._lent is None or _moments.signature(self._lent) == self._lent_signature:
            return None
        return self._lent

    def state_dict(self) -> dict[str, Any]:
        if self._reference is None:
            return super().state_dict()
        lent, self._lent = self._lent, defaultdict(dict)
        try:
            return {**super().state_dict(), "weighpoint": self._reference}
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
        self.state = defaultdict(dict, {p: loaded["state"].get(n, {}) for p, n in pairs})
        self._reconcile()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        if self._component is None:
            return
        live = set(self._live)
        try:
            if self._stepper:
                self._reconcile()
            else:
                self._read_groups()
                _parameters.check_shapes(self._parameters, self.component.shapes, self.name)
                self._load(self._tag)
        except Error:
            self.param_groups.pop()
            self._live, self._parameters = live, {}
            self._read_groups()
            raise
