"""Finds the modules around an optimizer's parameters, which have no reference to them."""

import gc
import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from torch import nn

from ._parameters import Named


def _kinds_of(base: type) -> set[type]:
    return {base}.union(*map(_kinds_of, type.__subclasses__(base)))


def _instances(kinds: set[type]) -> list[Any]:
    """By their types alone: isinstance() would run the code of proxies."""
    objects = gc.get_objects()
    return list(itertools.compress(objects, map(kinds.__contains__, map(type, objects))))


def all_modules(parameters: Named) -> list[nn.Module]:
    """Those of the whole process. A model that gc.freeze() hides has its parameters hidden too."""
    witness = next((each for each in parameters.values() if isinstance(each, nn.Parameter)), None)
    kinds = _kinds_of(nn.Module) | ({type(witness)} if witness is not None else set())
    found = _instances(kinds)
    if gc.is_tracked(witness) and not any(each is witness for each in found):
        gc.unfreeze()
        found = _instances(kinds)
        gc.freeze()
    return [each for each in found if isinstance(each, nn.Module) and "_modules" in vars(each)]


def _holders(modules: list[nn.Module], parameters: Iterable[int]) -> list[nn.Module]:
    """Those that have one of the parameters with these ids, at any depth."""
    parents = defaultdict(list)
    for module in modules:
        for _, child in module._modules.items():
            parents[id(child)].append(module)
    wanted = set(parameters)
    waiting = [m for m in modules if any(id(each) in wanted for _, each in m._parameters.items())]
    found: dict[int, nn.Module] = {}
    while waiting:
        if id(module := waiting.pop()) not in found:
            found[id(module)] = module
            waiting += parents[id(module)]
    return list(found.values())


def _anchors(modules: list[nn.Module], parameters: Named) -> list[tuple[int, str, nn.Module]]:
    """Each holder, after the place and the path of its first parameter; the smaller ones first."""
    places = {id(each): place for place, each in enumerate(parameters.values())}
    found = []
    for holder in _holders(modules, places):
        listed = nn.Module.named_parameters(holder)
        own = sorted((places[id(each)], path) for path, each in listed if id(each) in places)
        if own:
            place, path = own[0]
            found.append(((place, path.count("."), path, own), holder))
    found.sort(key=lambda anchor: anchor[0])
    return [(place, path, holder) for (place, _, path, _), holder in found]


def name_modules(modules: list[nn.Module], parameters: Named) -> dict[str, nn.Module]:
    """All that share a model with the parameters, under names that hold from run to run.

    A name is a path from the smallest module that also has the first parameter, after the place
    and the path of that. So wrappers such as DDP's and torch.compile's change none.
    """
    named: dict[str, nn.Module] = {}
    seen: set[nn.Module] = set()
    for place, start, holder in _anchors(modules, parameters):
        for path, module in nn.Module.named_modules(holder, seen):
            name = f"{place}/{start}/{path}"
            while name in named:  # two models of one form that share their first layer
                name = f"'{name}"
            named[name] = module
    return named


def state_dict_paths(modules: list[nn.Module], parameters: Named) -> dict[nn.Module, str]:
    """Within the model from which the parameters have their names, or else the outermost."""
    names = list(parameters)
    outermost, named = {}, {}
    for place, start, holder in _anchors(modules, parameters):
        outermost[place] = holder, str(place or "")  # which keeps several models apart
        if f".{names[place]}".endswith(f".{start}"):
            named[place] = holder, names[place].removesuffix(start).removesuffix(".")
    paths: dict[nn.Module, str] = {}
    for holder, prefix in (outermost | named).values():
        for path, module in nn.Module.named_modules(holder, prefix=prefix):
            paths.setdefault(module, path)
    return paths
