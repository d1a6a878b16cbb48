"""The optimizers that are open, which the program's exit closes."""

import atexit
import os
import sys
import warnings
from typing import TYPE_CHECKING

from .._errors import Error
from ._ranks import end_groups

if TYPE_CHECKING:
    from ._optimizer import Optimizer

# By address and name. They are held here, since main() has let go of its own by the exit.
OPEN: dict[tuple[str, str], "Optimizer"] = {}
os.register_at_fork(after_in_child=OPEN.clear)


@atexit.register
def _close_all() -> None:
    raised = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    is_clean = raised is None
    for optimizer in list(OPEN.values()):
        try:
            if is_clean:
                optimizer._ranks.meet_at_exit()
            optimizer._leave(raised)
        except (Error, RuntimeError) as error:
            warnings.warn(f"{optimizer.name!r} was not committed at exit: {error}", stacklevel=1)
            is_clean = is_clean and optimizer._ranks.size == 1
    if is_clean:  # otherwise a thread may still be waiting for a rank that has failed
        end_groups()
