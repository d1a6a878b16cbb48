"""An optimizer's component: claiming it, committing it, and going back to a commit."""

import time
from collections.abc import Callable
from typing import Any

import torch

from .._calls import choice
from .._component import Component
from .._errors import AlreadyExists, Conflict, Invalid, NotFound
from .._options import Commit, Durability
from .._records import CommitInfo, Description
from .._service import Service
from ._buffers import Buffers, Noted
from ._connection import Location, reach
from ._metadata import ELSEWHERE, record_of, to_safetensors
from ._packing import join, split
from ._parameters import all_parameters
from ._ranks import Ranks
from ._records import Record, encode, tensor_bytes
from ._sides import BUFFERS, PREDICTED, TRACKED, Side, requested_commits

_NEVER = 1e9  # seconds
_BUFFER_BYTES = 4 << 20  # in a commit's metadata


def _if_small(exported: bytes) -> bytes:
    """A larger one has no place, so that an export fails and does not leave it out."""
    return exported if len(exported) <= _BUFFER_BYTES else ELSEWHERE


def _export_tracked(record: Record) -> bytes:
    """The buffers of a loop's tracked modules, named as their parameters are."""
    loop = record["loops"][0]
    named = {
        f"{name}.{key}": each.cpu()
        for name, buffers in (loop["buffers"] | loop["copies"]).items()
        for key, each in buffers.items()
        if isinstance(each, torch.Tensor) and each.layout is torch.strided
    }
    return _if_small(to_safetensors(named)) if named else b""


class Stored(torch.optim.Optimizer):
    """It knows nothing of the loop, but that a commit's record may hold one."""

    _component: Component | None = None
    _reference: Record | None = None  # what state_dict() gives in place of the state

    # ---- What a kind of optimizer provides

    def _create(self, service: Service, **settings: Any) -> None:
        """On the leader: makes the component."""
        raise NotImplementedError

    def _check_stored(self, described: Description) -> None:
        """Refuses to resume a component that does not fit."""
        raise NotImplementedError

    def _load(self, tag: int | None) -> None:
        """Takes up the component's state, which is that of the commit `tag` if there is one."""
        raise NotImplementedError

    def _save(self, tag: int) -> None:
        """Brings the component up to date, for the commit `tag`."""
        raise NotImplementedError

    # ---- The component

    def _attach(
        self, service: Location, name: str, resume: bool, durability: Durability, distributed: bool
    ) -> None:
        choice("durability", durability, ("step", "commit"))
        self.name = name
        self.steps = 0
        self._durability = durability
        self._ranks = Ranks(distributed)
        self._resumed: Record | None = None  # the commit's metadata, until the first step
        self._committed_at = time.monotonic()
        parameters = all_parameters(self.param_groups)
        shapes = [(key, each.shape) for key, each in parameters.items()]
        if any(others != shapes for others in self._ranks.gather(shapes)):
            raise Invalid("the ranks have different parameters; without DDP, say distributed=False")
        self._buffers = Buffers(parameters)
        reached = reach(service, self._ranks)
        is_new, commit = self._ranks.lead(lambda: self._claim(reached, resume))
        self._component = reached.open(
            name, contributor=self._ranks.rank, contributors=self._ranks.size
        )
        self.steps = self._committed_step = self._component.version
        tag = commit.tag if commit and commit.version == self.steps else None
        record = record_of(commit.metadata if commit else b"")
        self._resumed = None if is_new else {} if tag is None else record
        self._resume_buffers(record, is_past=tag is None)
        self._load(tag)

    def _claim(self, service: Service, resume: bool) -> tuple[bool, CommitInfo | None]:
        """Whether the component is new, and its last commit, which durable steps may be past."""
        try:
            described = service.describe(self.name)
        except NotFound:
            # The service's commit at its exit lets a loop run on. A resume takes a requested one.
            first = Commit(tag=0, metadata=_if_small(self._exported(self._buffers.record({}))))
            self._create(service, durability=self._durability, commit_seconds=_NEVER, commit=first)
            return True, None
        if not resume:
            raise AlreadyExists(f"component {self.name!r} exists; say resume=True to go on with it")
        self._check_stored(described)
        commit = next(reversed(requested_commits(described)), None)
        has_loop = commit is not None and "loops" in record_of(commit.metadata)
        if described.settings.durability == "step" and not has_loop:
            return False, commit
        service.open(self.name).rewind(commit.tag if commit else None)
        return False, commit

    @property
    def component(self) -> Component:
        """This rank's handle on the state in the service."""
        if self._component is None:
            raise Conflict("the optimizer is closed")
        return self._component

    def _change(self, work: Callable[[], object]) -> None:
        """Has the leader replace the component's state, and the other ranks follow."""
        self._ranks.lead(work)
        if self._ranks.rank:
            self.component.refresh()

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError("an optimizer on a service cannot be copied or pickled; use state_dict()")

    # ---- Commits

    def _commit(
        self,
        record: Record,
        keep: bool,
        parameters: Record | None = None,
        noted: Noted | None = None,
    ) -> CommitInfo:
        """With tracked modules' `parameters`, and the buffers as `noted`, or as they are."""

        def next_tag() -> int:
            return 1 + max(commit.tag for commit in self.component.describe().commits)

        def write() -> CommitInfo:
            if parameters:
                names, tracked = list(parameters), _export_tracked(record)
                record["parameters"] = self._put_aside(TRACKED, tag, parameters, names, tracked)
            exported, record["buffers"] = self._place_buffers(tag, buffers)
            info = self.component.commit(tag, metadata=exported + encode(record), keep=keep)
            self._tidy()
            return info

        self._buffers.follow(all_parameters(self.param_groups))
        buffers = self._ranks.gather(self._record_buffers(noted, has_loop="loops" in record))
        tag = self._ranks.lead(next_tag)
        self._save(tag)
        info = self._ranks.lead(write)
        self._committed_at = time.monotonic()
        self._committed_step = info.version
        return info

    def _exported(self, buffers: Record) -> bytes:
        named = self._buffers.as_in_state_dict(buffers)
        return to_safetensors(named) if named else b""

    def _place_buffers(self, tag: int, ranks: list[Record]) -> tuple[bytes, Record]:
        """On the leader: what begins the commit's metadata, and what its record holds of them."""
        exported = self._exported(ranks[0])
        if len(exported) + tensor_bytes(ranks) <= _BUFFER_BYTES:
            return exported, {"ranks": ranks}
        file = torch.frombuffer(bytearray(exported or ELSEWHERE), dtype=torch.uint8)
        aside = self._put_aside(BUFFERS, tag, {"exported": file, "ranks": ranks}, ["exported"])
        return ELSEWHERE, aside

    def _tidy(self) -> None:
        """On the leader: drops what went with commits that are gone."""
        for side in (PREDICTED, TRACKED, BUFFERS):
            side.tidy(self.component)

    def _rewind(self, tag: int) -> None:
        commits = self._ranks.lead(lambda: self.component.rewind(tag).commits)
        self.component.refresh()
        self.steps, self._resumed = self.component.version, None
        self._resume_buffers(record_of(next(each.metadata for each in commits if each.tag == tag)))
        self._load(tag)

    def _put_aside(
        self, side: Side, tag: int, tree: Record, names: list[str], metadata: bytes = b""
    ) -> Record:
        """On the leader. Gives what the commit's record needs for _fetch()."""
        tensors, rest = split(tree, names)
        side.store(self.component, tag, tensors, metadata)
        return {"tag": tag, "rest": rest}

    def _fetch(self, side: Side, aside: Record) -> Record:
        self._ranks.lead(lambda: side.rewind(self.component, aside["tag"]))
        return join(side.open(self.component).pull(), aside["rest"])

    def _fetch_tracked(self) -> Record:
        """The parameters that the resumed commit holds for tracked modules."""
        aside = (self._resumed or {}).get("parameters")
        return self._fetch(TRACKED, aside) if aside else {}

    def _record_buffers(self, noted: Noted | None, has_loop: bool) -> Record:
        """A durable step with no loop may get past its commit, and then needs its forward's."""
        record = self._buffers.record(noted)
        if self._durability == "step" and not has_loop:
            self._durable_buffers = self._buffers.note()
            record["next"] = self._buffers.record(None)
        return record

    def _resume_buffers(self, record: Record, is_past: bool = False) -> None:
        self._durable_buffers = {}
        if not (stored := record.get("buffers")):
            return
        ranks = (stored if "ranks" in stored else self._fetch(BUFFERS, stored))["ranks"]
        own = ranks[self._ranks.rank % len(ranks)]
        self._buffers.resume(own.get("next", own) if is_past else own)

    # ---- A state_dict that names a commit

    def _refer_to(self, tag: int | None) -> None:
        """Makes state_dict() name a commit, or with None the present state until it is loaded."""
        self._reference = {"name": self.name, "tag": tag}

    def _with_reference(self, state_dict: Record) -> Record:
        """It has no "state", so that an optimizer that knows no references cannot load it."""
        return {"param_groups": state_dict["param_groups"], "weighpoint": self._reference}

    def _follow_reference(self, state_dict: Record) -> bool:
        """Goes to the commit that `state_dict` names, if it has a reference and no copy."""
        if not (reference := state_dict.get("weighpoint")):
            return False
        if reference["name"] != self.name:
            raise Invalid(f"the state is in component {reference['name']!r}, not {self.name!r}")
        if reference["tag"] is None:
            self._reference = None
            return True
        try:
            self._rewind(reference["tag"])
        except NotFound as error:
            raise NotFound(
                f"the checkpoint's optimizer state is commit {reference['tag']} of {self.name!r}, "
                "which this service lacks: give the service or folder that the run used, or, if "
                "that is lost, start afresh from the checkpoint's weights"
            ) from error
        return True
