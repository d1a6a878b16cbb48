"""Checkpoints of Hugging Face's Trainer that refer to a commit instead of copying the state."""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import transformers
from transformers import TrainerControl, TrainerState, TrainingArguments

from .._errors import Conflict, Invalid
from ._metadata import record_of
from ._optimizer import Optimizer
from ._parameters import refuse_wrapper
from ._sides import requested_commits


def _folder(args: TrainingArguments, step: int) -> Path:
    return Path(args.output_dir or ".").resolve() / f"checkpoint-{step}"


def last_checkpoint(output_dir: str | os.PathLike[str]) -> str | None:
    """The newest that was written to its end, or None: for `resume_from_checkpoint`."""
    complete = {}
    for path in Path(output_dir).glob("checkpoint-*/trainer_state.json"):
        try:
            complete[json.loads(path.read_bytes())["global_step"]] = str(path.parent)
        except ValueError:
            continue  # the process died while it wrote this
    return complete[max(complete)] if complete else None


def _unwrap(optimizer: Any) -> Optimizer | None:
    while optimizer is not None and not isinstance(optimizer, Optimizer):
        optimizer = getattr(optimizer, "optimizer", None)
    return optimizer


def _checkpoint_commits(optimizer: Optimizer, args: TrainingArguments) -> dict[int, Path]:
    """The folder of each commit that was kept for a checkpoint of this run, oldest first."""
    found = {}
    for commit in requested_commits(optimizer.component.describe()):
        folder = record_of(commit.metadata).get("checkpoint") if commit.keep else None
        if folder and Path(folder).parent == _folder(args, 0).parent:
            found[commit.tag] = Path(folder)
    return found


def _release_rotated(optimizer: Optimizer, args: TrainingArguments) -> None:
    commits = _checkpoint_commits(optimizer, args)
    needed = {folder: tag for tag, folder in commits.items() if folder.is_dir()}
    newest = requested_commits(optimizer.component.describe())[-1].tag
    optimizer.component.release(commits=commits.keys() - needed.values() - {newest})
    optimizer._tidy()


class TrainerCallback(transformers.TrainerCallback):
    """Keeps a commit for each checkpoint, and asks for a checkpoint every `commit_seconds`.

    With delay=1, evaluation and checkpoints see the true weights. List it after other callbacks
    that ask for checkpoints.
    """

    _optimizer: Optimizer

    def __init__(self) -> None:
        self._pause = ExitStack()  # what holds between two steps

    def on_init_end(self, args: TrainingArguments, *_: Any, **objects: Any) -> None:
        if args.fsdp or os.environ.get("ACCELERATE_USE_FSDP") == "true":
            raise refuse_wrapper("FSDP")
        if args.deepspeed or os.environ.get("ACCELERATE_USE_DEEPSPEED") == "true":
            raise refuse_wrapper("DeepSpeed")
        if optimizer := _unwrap(objects["optimizer"]):
            optimizer._refer_to(None)  # or Accelerate would take the whole state to the device

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, *_: Any, **objects: Any
    ) -> None:
        if (optimizer := _unwrap(objects["optimizer"])) is None:
            raise Invalid("this callback needs one of weighpoint.torch's optimizers")
        self._optimizer = optimizer
        optimizer._reference, optimizer._commits_itself = None, False
        if state.global_step:
            return
        if optimizer._resumed is not None and optimizer.steps:
            self._start_over(args)
        else:
            optimizer._commit({"checkpoint": str(_folder(args, 0))}, keep=True)

    def _start_over(self, args: TrainingArguments) -> None:
        """A run that died in its first checkpoint has a commit that no folder refers to."""
        optimizer = self._optimizer
        tags = {folder: tag for tag, folder in _checkpoint_commits(optimizer, args).items()}
        found = f"{optimizer.name!r} resumed at step {optimizer.steps}, and the Trainer starts at 0"
        if last_checkpoint(_folder(args, 0).parent):
            raise Conflict(
                f"{found}: give train() resume_from_checkpoint=last_checkpoint(output_dir)"
            )
        if _folder(args, 0) not in tags:
            raise Conflict(
                f"{found}, as {args.output_dir} has no checkpoint: bring one back, or start afresh "
                "with another name or after deleting the component"
            )
        optimizer._rewind(tags[_folder(args, 0)])

    def on_step_begin(self, *_: Any, **objects: Any) -> None:
        self._pause.close()
        self._optimizer._reference = None

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if args.save_strategy in ("steps", "epoch") and not args.load_best_model_at_end:
            is_due = self._optimizer._ranks.any([self._optimizer._is_time_up()])[0]
            control.should_save = control.should_save or is_due
        self.on_epoch_end(args, state, control)

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        optimizer = self._optimizer
        may_save = control.should_save or (control.should_evaluate and args.save_strategy == "best")
        if may_save and not args.save_only_model and optimizer._reference is None:
            record = {"checkpoint": str(_folder(args, state.global_step))}
            optimizer._refer_to(optimizer._commit(record, keep=True).tag)
        if may_save or control.should_evaluate:
            self._pause.enter_context(optimizer.true_weights())

    def on_save(self, args: TrainingArguments, *_: Any, **objects: Any) -> None:
        self._optimizer._ranks.lead(lambda: _release_rotated(self._optimizer, args))

    def on_train_end(self, args: TrainingArguments, *_: Any, **objects: Any) -> None:
        self.on_step_begin()
        self._optimizer._finish()
        self._optimizer._commit({}, keep=False)
        self._optimizer._commits_itself = True
        self.on_save(args)
