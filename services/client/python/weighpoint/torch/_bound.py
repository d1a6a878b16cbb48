"""Keeps a component in agreement with an optimizer that its user may change at any time."""

import dataclasses
from collections import defaultdict
from typing import Any, ClassVar

import torch

from .._errors import Error, Invalid
from .._options import Predictor
from .._records import Description
from .._service import Service
from . import _definition, _masters, _moments
from ._definition import Options
from ._mirror import Mirror
from ._moments import Entry
from ._optimizer import Optimizer
from ._parameters import check_shapes
from ._roster import Roster
from ._sides import PREDICTED
from ._stepper import Stepper

Entries = defaultdict[torch.Tensor, Entry]


class Bound(Optimizer):
    """What can change behind the service's back: weights, `state`, the groups and their options."""

    _kind: ClassVar[str]  # the service's name for the optimizer
    _clip_norm: float | None
    _predict: Predictor | None  # None without a delay
    _roster: Roster  # as the component has it
    _options: list[Options]  # the groups', as last reconciled
    _sent_options: list[Options]  # as the component has them
    _stepper: Stepper | None = None  # None while a resume waits for further groups
    _lent: Entries | None = None  # what `state` has handed out since the last step
    _lent_signature: list[object] | None = None
    _overwrote_weights = False  # in resuming, and nothing has changed them since

    def _read_options(self) -> list[Options]:
        return _definition.read_options(self.param_groups, self.defaults)

    def _define(self, roster: Roster) -> Options:
        return _definition.define(self._kind, self.param_groups, self._read_options(), roster)

    def _create(self, service: Service, **settings: Any) -> None:
        definition = self._define(self._roster)
        service.create(
            self.name, self._roster.all, definition, clip_norm=self._clip_norm, **settings
        )

    def _check_stored(self, described: Description) -> None:
        kind = (described.settings.optimizer or {}).get("type", "an optimizer of its client's")
        if kind != self._kind:
            raise Invalid(f"component {self.name!r} has {kind}, not {self._kind}")
        check_shapes(self._roster.all, described.shapes, self.name)

    def _load(self, tag: int | None) -> None:
        self._loaded_tag, self._stepper, self._lent = tag, None, None
        component, parameters = self.component, self._roster.all
        if tag is not None or self._resumed is not None or self._ranks.rank:
            weights = component.pull()
            is_resume = self._resumed is not None
            self._overwrote_weights = is_resume and bool(_masters.differing(parameters, weights))
            _masters.copy_in(parameters, weights)
        if component.shapes.keys() - parameters.keys():
            return
        stored = component.describe().settings
        # The options wait for the next step, since track() or a scheduler may yet change them.
        members, self._sent_options = _definition.split(stored.optimizer or {})
        live = [parameters[name] for names in members[:-1] for name in names]
        self._roster = Roster(self.param_groups, live)
        wanted = _definition.split(self._define(self._roster))[0], self._clip_norm, self._durability
        self._is_outdated = (members, stored.clip_norm, stored.durability) != wanted
        if parameters.keys() - component.shapes.keys():
            self._change(lambda: self._rewrite(self._roster, set(), None))
        if tag and self._predict and self._ranks.lead(lambda: PREDICTED.rewind(component, tag)):
            _masters.copy_in(parameters, PREDICTED.open(component).pull())
        self._bind()

    def _bind(self) -> None:
        self._stepper = None  # frees its rooms for the next
        mirror = Mirror(self.component, self._roster.live, self._ranks, bool(self._predict))
        self._stepper = Stepper(self.component, mirror, self._predict)

    def _ready(self) -> Stepper:
        """With no step under way."""
        if self._stepper is None:
            missing = self.component.shapes.keys() - self._roster.all.keys()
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

    @property
    def state(self) -> Entries:
        """Fetched when it is first read after a step. Changes go back with the next step."""
        if self._lent is None:
            self._ready()
            state = self.component.get_state()
            entries = {
                each: _moments.to_entry(self._kind, state.moments[name], state.counters[name])
                for name, each in self._roster.all.items()
            }
            self._lent = defaultdict(dict, {key: entry for key, entry in entries.items() if entry})
            self._lent_signature = _moments.signature(self._lent)
        return self._lent

    @state.setter
    def state(self, entries: Entries) -> None:
        self._lent, self._lent_signature = entries, None

    def _changed_entries(self) -> Entries | None:
        if self._lent is None or _moments.signature(self._lent) == self._lent_signature:
            return None
        return self._lent

    def _changed_weights(self, roster: Roster, with_frozen: bool) -> set[str]:
        bound, mirror = self._roster, self._ready().mirror
        if roster is not bound:
            mirror.follow_storage()
            if roster.is_like(bound):
                self._roster = bound = roster
        changed = mirror.changed()
        if roster is not bound:
            changed |= roster.reformed(bound)
        elif with_frozen and bound.frozen and self._ranks.rank == 0:
            changed |= _masters.differing(bound.frozen, self.component.pull(names=bound.frozen))
        return changed

    def _keeps_other_moments(self) -> bool:
        if self._options == self._sent_options:
            return False
        pairs = zip(self._sent_options, self._options, strict=False)
        unused = _definition.unused_moments
        return any(unused(self._kind, old) != unused(self._kind, new) for old, new in pairs)

    def _reconcile(self, with_frozen: bool = False) -> set[str]:
        """Tells the service of all changes, and gives the names of the weights among them."""
        self._options = self._read_options()
        entries = self._changed_entries()
        with_state = [each for each, entry in (entries or {}).items() if entry]
        roster = self._roster.updated(self.param_groups, with_state)
        changed = self._changed_weights(roster, with_frozen)
        is_outdated = self._is_outdated or entries is not None or self._keeps_other_moments()
        if not self._ranks.any([is_outdated or roster is not self._roster or bool(changed)])[0]:
            return changed
        views = self._ranks.gather((changed, list(roster.live)))
        changed = changed.union(*(view[0] for view in views))
        roster = Roster(self.param_groups, [roster.all[name] for view in views for name in view[1]])
        unwatched = self._roster.frozen.keys()
        self._change(lambda: self._rewrite(roster, changed | unwatched, entries))
        is_unfit, self._roster = not roster.is_like(self._roster), roster
        self._lent, self._is_outdated, self._sent_options = None, False, self._options
        if is_unfit:
            self._bind()
        else:
            self._ready().start_afresh()
        return changed

    def _rewrite(self, roster: Roster, changed: set[str], entries: Entries | None) -> None:
        """On the leader: replaces the state by one that has all that was changed here."""
        state = self.component.get_state()
        _masters.take_weights(state, roster.all, self._roster.names, changed)
        if entries is not None:
            given = {name: entries.get(each, {}) for name, each in roster.all.items()}
            _masters.take_entries(state, self._kind, given)
        definition = self._define(roster)
        _masters.fit_moments(state, definition)
        state.settings = dataclasses.replace(
            state.settings,
            optimizer=definition,
            clip_norm=self._clip_norm,
            durability=self._durability,
        )
        self.component.set_state(state)
