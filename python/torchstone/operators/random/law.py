"""What a random result must obey, and the registry of these laws."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Data,
    Expected,
    Mismatch,
    OracleKind,
    Ranks,
    Reference,
    Satisfies,
    Values,
    anything,
    check_true,
    dtypes,
    ids,
    load_oracles,
    oracle,
    uniform,
)

Rng = np.random.Generator

#: A value whose tail has less than this probability counts as impossible.
NEVER = 1e-22


@dataclass(frozen=True)
class Law:
    template: Expected
    #: What every result obeys, beyond the template.
    support: Callable[[Data], Iterable[Mismatch | None]]
    #: Turns a result into ranks. The generator spreads each value of a discrete law over its share.
    ranks: Callable[[Data, Rng], Ranks]
    #: For a result that is linear in the first operand once the noise is fixed: its slope.
    slope: Callable[[Data], Expected] | None = None

    def check(self, got: Array) -> Iterator[Mismatch | None]:
        found = list(self.support(got.data))
        yield from found
        if not any(found):
            yield uniform(*self.ranks_of_each(got))

    def ranks_of_each(self, *results: Array) -> list[Ranks]:
        rng = np.random.Generator(np.random.PCG64(ids.seed("ranks")))  # a stream that no sampler shares
        return [self.ranks(result.data, rng) for result in results]


def spacing(dtype: torch.dtype) -> float:
    return dtypes.format_of(dtype).eps if dtypes.is_inexact(dtype) else 0.0


def grain(dtype: torch.dtype) -> float:
    """A sampler may use uniform numbers of its dtype's precision, or of 16 bits, and fast intrinsics."""
    return spacing(dtype) + 2.0**-16


def spread(below: Values, share: Values, rng: Rng, dtype: torch.dtype) -> Ranks:
    """The ranks of discrete values, from the probability below each and its own."""
    below, share = np.broadcast_arrays(below, share)
    ranks = np.ravel(below + share * rng.random(below.shape)).astype(np.float64, copy=False)
    return Ranks(ranks, ranks, grain(dtype))


def parts(values: Data) -> Data:
    """Real values as they are; complex ones with their parts in a new last dimension."""
    return np.stack([values.real, values.imag], -1) if values.dtype.kind == "c" else values


def continuous(
    shape: Iterable[int],
    dtype: torch.dtype,
    cdf: Callable[[Data], Data],
    error: Callable[[Data], Values],
    possible: Callable[[Data, Data], Data],
    support: str,
    varies: Values = True,
) -> Law:
    """Each value is within `error` of a draw from `cdf`. `possible` gets the values and their errors."""

    def margin(values: Data) -> Data:
        return np.where(np.isfinite(values), error(values) + dtypes.ulp(values, dtype), 0)

    def check(got: Data) -> Iterator[Mismatch | None]:
        yield check_true(f"each value is {support}", possible(parts(got), margin(parts(got))))

    def ranks(got: Data, rng: Rng) -> Ranks:
        values, most = parts(got), dtypes.format_of(dtype).max
        width, kept = margin(values), np.broadcast_to(varies, values.shape)
        low, high = cdf(np.minimum(values - width, most)), cdf(np.maximum(values + width, -most))
        return Ranks(np.asarray(low)[kept], np.asarray(high)[kept], grain(dtype))

    return Law(anything(tuple(shape), dtype), check, ranks)


Rule = Callable[..., Law]
_RULES: dict[str, Rule] = {}


def law(*names: str, fills: bool = False) -> Callable[[Rule], Rule]:
    """Register the law of these OpInfos, and so their oracle. `fills`: it overwrites its first operand."""

    def register(rule: Rule) -> Rule:
        @wraps(rule)
        def reference(*args: Any, **kwargs: Any) -> Reference:
            found = rule(*args, **kwargs)
            result = Satisfies(found.template, found.check)
            if fills:
                return Reference(found.template.viewing(args[0]), OracleKind.RELATION, {args[0]: result})
            return Reference(result, OracleKind.RELATION)

        oracle(*names)(reference)
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def law_of(call: Call) -> Law:
    load_oracles()
    with np.errstate(all="ignore"):
        return (_RULES.get(call.op.full_name) or _RULES[call.op.name])(*call.args, **call.kwargs)


def coarser(found: Law, more: float) -> Law:
    """The same law, from a sampler whose probabilities may be off by `more`."""

    def ranks(got: Data, rng: Rng) -> Ranks:
        fine = found.ranks(got, rng)
        return replace(fine, grain=fine.grain + more)

    return replace(found, ranks=ranks)
