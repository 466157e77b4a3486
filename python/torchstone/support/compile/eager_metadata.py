"""Holds a compiled call against the eager one: strides, shared memory, and whether random draws are fresh."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import torch

from torchstone.accuracy.expected import Mismatch
from torchstone.core.arrays import read
from torchstone.core.placement import shares_storage
from torchstone.core.vocabulary import Capability, Symptom
from torchstone.support.compile.graph import Graph
from torchstone.support.compile.graph_runs import Observation

#: Two eager draws that differ in so many elements are equal by chance less than once in 10^15.
_LEAST_DIFFERENT = 64


class Difference(NamedTuple):
    mismatch: Mismatch
    #: A statement of a script that fails for it.
    assertion: str


def named_leaves(tree: Any, name: str = "result") -> Iterator[tuple[str, Any]]:
    if isinstance(tree, list | tuple) and not isinstance(tree, torch.Size):
        for index, item in enumerate(tree):
            yield from named_leaves(item, f"{name}[{index}]")
    else:
        yield name, tree


def _tensors(seen: Observation) -> dict[str, torch.Tensor]:
    return {name: x for name, x in named_leaves(seen.forward) if isinstance(x, torch.Tensor)}


def differences(
    graph: Graph, compiled: Observation, eager: Observation, disclaimed: frozenset[Capability]
) -> Iterator[Difference]:
    got, want = _tensors(compiled), _tensors(eager)
    alike = [name for name, x in want.items() if x.numel() and name in got and got[name].shape == x.shape]
    if graph.op.traits.random:
        yield from _repeated_draws(compiled, eager, alike)
    if Capability.VIEWS not in disclaimed:
        for tensors, seen in ((got, compiled), (want, eager)):
            tensors |= {name: seen.run.operands[x].tensor for name, x in graph.inputs.items()}
        inputs = [name for name, x in graph.inputs.items() if x.size]
        pairs = [*((a, b) for a in alike for b in inputs), *combinations(alike[:16], 2)]
        yield from _aliasing(pairs, got, want)
    if Capability.MEMORY_FORMAT not in disclaimed:
        for name in alike:
            yield from strides(name, got[name], want[name])


def strides(name: str, got: torch.Tensor, want: torch.Tensor) -> Iterator[Difference]:
    dims = [dim for dim, size in enumerate(want.shape) if size > 1]
    if want.layout is got.layout is torch.strided and any(got.stride(n) != want.stride(n) for n in dims):
        message = f"{name} has strides {list(got.stride())}, and eagerly {list(want.stride())}"
        equal = " and ".join(f"{name}.stride({dim}) == {want.stride(dim)}" for dim in dims)
        yield Difference(Mismatch(Symptom.STRIDES, message), f"assert {equal}, {name}.stride()")


def _aliasing(
    pairs: list[tuple[str, str]], got: dict[str, torch.Tensor], want: dict[str, torch.Tensor]
) -> Iterator[Difference]:
    for a, b in pairs:
        shared = shares_storage(want[a], want[b])
        if shares_storage(got[a], got[b]) != shared:
            message = f"{a} and {b} share {'no ' * shared}memory, and eagerly they do{' not' * (not shared)}"
            assertion = f"assert {'not ' * (not shared)}torch._C._is_alias_of({a}, {b}), {message!r}"
            yield Difference(Mismatch(Symptom.ALIASING, message), assertion)
            return
        if got[a] is got[b] and want[a] is not want[b]:  # so that `resize_` or `t_` of one changes the other
            message = f"{a} and {b} are one tensor, and eagerly two views"
            yield Difference(Mismatch(Symptom.ALIASING, message), f"assert {a} is not {b}, {message!r}")
            return


def _repeated_draws(compiled: Observation, eager: Observation, alike: list[str]) -> Iterator[Difference]:
    def draws(seen: Observation) -> dict[str, Any]:
        tensors = _tensors(seen)
        before = {
            name.replace("result", "earlier"): x for name, x in zip(tensors, seen.earlier, strict=False)
        }
        return {name: x.data for name, x in (before | {x: read(tensors[x]) for x in alike}).items()}

    got, want = draws(compiled), draws(eager)
    for a, b in combinations([name for name in want if name in got], 2):
        is_fresh = want[a].shape == want[b].shape and np.sum(abs(want[a] != want[b])) >= _LEAST_DIFFERENT
        if is_fresh and np.array_equal(got[a], got[b]):
            message = f"{a} and {b} are the same draw"
            yield Difference(Mismatch(Symptom.PROPERTY, message), f"assert ({a} != {b}).any(), {message!r}")
            return
