"""For what PyTorch has no hook."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def patched(holder: Any, **members: Any) -> Iterator[None]:
    """Gives a class or a Python module these members for a while."""
    own = {name: vars(holder)[name] for name in members if name in vars(holder)}
    for name, member in members.items():
        setattr(holder, name, member)
    try:
        yield
    finally:
        for name in members:
            setattr(holder, name, own[name]) if name in own else delattr(holder, name)
