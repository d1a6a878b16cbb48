"""Which modules count as layers, between which a model can be cut."""

from collections.abc import Collection, Iterator

from torch import nn

_LISTS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


def _is_stack(module: nn.Module) -> bool:
    """Like a transformer's blocks: several of one class, each with parts of its own."""
    items = list(module.children())
    alike = len(items) > 1 and len({type(item) for item in items}) == 1
    return isinstance(module, _LISTS) and alike and bool(list(items[0].children()))


def _open(name: str, module: nn.Module, opened: Collection[str]) -> Iterator[tuple[str, nn.Module]]:
    for part, child in module.named_children():
        path = f"{name}.{part}" if name else part
        if path in opened or isinstance(child, _LISTS) or any(map(_is_stack, child.modules())):
            yield from _open(path, child, opened)
        else:
            yield path, child


def choose_layers(model: nn.Module, opened: Collection[str]) -> list[str]:
    """The largest modules that are no lists, hold no stack, and are not among `opened`."""
    names: dict[nn.Module, str] = {}
    for name, module in _open("", model, opened):
        names.setdefault(module, name)
    return list(names.values())
