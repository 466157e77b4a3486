"""Other sizes, values, scalars and layouts for one call."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from torchstone.catalogue.calls import Call
from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes
from torchstone.core.arrays import Array, leaves
from torchstone.core.layouts import PLAIN, Layout, Shape
from torchstone.kernels.contents import ORDINARY, Contents, is_mask
from torchstone.kernels.into_domain import OutsideDomainError, in_layout, nearest_size, resized_argument
from torchstone.kernels.subject import Subject

#: The new size for each size of the first call.
Sizes = dict[int, int]
_PROBE = 3
#: The most elements of a call with which validity is probed.
_MOST_PROBED = 2**22


@dataclass(frozen=True)
class Change:
    #: By the size in the first call of a dimension that can vary.
    sizes: Mapping[int, int] = field(default_factory=dict)
    kind: str = ORDINARY
    #: The position of the operand that has values of that kind; None for all.
    target: int | None = 0
    layouts: Mapping[int, Layout] = field(default_factory=dict)
    #: What floats are multiplied by, and which of the flags are turned, as bits.
    scale: float = 1.0
    flags: int = 0


def _halved(size: int, least: int) -> int:
    """An odd size stays odd, and so keeps its tail."""
    return max(least, size // 2 | size % 2)


class Variations:
    """Dimensions of equal size vary together, and so do those that are valid only in proportion."""

    def __init__(self, subject: Subject, base: Call) -> None:
        self._subject, self.base = subject, base
        kept = subject.kept(base)
        self._contents = [Contents(x, x in kept or is_mask(x)) for x in base.operands]
        for n, contents in enumerate(self._contents):
            if dtypes.is_inexact(contents.operand.dtype) and not contents.is_kept:
                self._contents[n] = replace(contents, is_positive=self._must_be_positive(contents.operand))
            elif contents.operand.dtype in (torch.int32, torch.int64) and not contents.is_offsets:
                self._contents[n] = replace(contents, indexes=self._indexed_size(contents.operand))
        self._even = subject.even_sizes() | {
            x.operand.shape[-1] for x in self._contents if x.repeats_halves or x.repeats_pairs
        }
        #: The positions of the operands whose values vary.
        self.free = [
            n for n, x in enumerate(self._contents) if dtypes.is_inexact(x.operand.dtype) and not x.is_kept
        ]
        scalars = list(leaves((base.args, base.kwargs)))
        #: Of its booleans, in order, those that can be turned.
        self._flags = [n for n in range(sum(type(x) is bool for x in scalars)) if self._can_turn(n)]
        self.flags = len(self._flags)
        self.has_floats = any(type(x) is float and x for x in scalars) and not base.op.traits.fixed_scalars

    def _must_be_positive(self, x: Array) -> bool:
        if not np.all(x.data.real > 0):
            return False
        negated = self.base.mapped("", lambda y: x.with_values(-x.data) if y is x else y)
        return not self._subject.is_valid(negated, finite=True)

    def _indexed_size(self, x: Array) -> int:
        """The size of another operand's dimension, if `x` may hold any less but not that. Otherwise 0."""

        def may_hold(value: int) -> bool:
            full = x.with_values(np.full(x.shape, value))
            return self._subject.is_valid(self.base.mapped("", lambda y: full if y is x else y))

        sizes = {n for y in self.base.operands if y is not x for n in y.shape if n > x.data.max(initial=0)}
        return next((n for n in sorted(sizes) if may_hold(n - 1) and not may_hold(n)), 0)

    def _can_turn(self, flag: int) -> bool:
        count = itertools.count()
        turned = self.base.mapped("", lambda x: x != (next(count) == flag) if type(x) is bool else x)
        return self._subject.is_valid(turned)

    @cached_property
    def families(self) -> dict[int, tuple[int, ...]]:
        """For each size that can vary, from the innermost, those that change in proportion."""
        operands = self.base.operands
        offsets = [x.operand for x in self._contents if x.is_offsets]
        pinned = {1, 0, *(n for x in offsets for n in (x.size, x.size - 1, int(x.data[-1])))}
        by_depth = sorted((depth, n) for n, x in enumerate(operands) for depth in range(x.ndim))
        sizes = list(dict.fromkeys(operands[n].shape[-1 - depth] for depth, n in by_depth))
        sizes, found = [size for size in sizes if size not in pinned], dict[int, tuple[int, ...]]()
        for size in sizes:
            others = [n for n in sizes if n != size]
            groups = ((size, *more) for count in range(3) for more in itertools.combinations(others, count))
            family = next(filter(self._can_grow, groups), None)
            if family and set(family) not in map(set, found.values()):
                found[size] = family
        # The heads of queries, which must stay a multiple of those of keys, vary only with them.
        pairs = {(n, lead) for lead, family in found.items() for n in family[1:]}
        return {lead: x for lead, x in found.items() if len(x) > 1 or (lead, self._step(x)) not in pairs}

    @cached_property
    def _steps(self) -> dict[int, int]:
        return {lead: self._step(family) for lead, family in self.families.items()}

    def _step(self, family: tuple[int, ...]) -> int:
        """What the first size must stay a multiple of, as channels must of the number of groups."""
        lead = family[0]
        least = lead // math.gcd(*family)
        least *= 2 if any(n in self._even and (n * least // lead) % 2 for n in family) else 1
        steps = (step for step in range(least, lead, least) if lead % step == 0)
        valid = (step for step in steps if self._is_valid_at({n: n * (lead + step) // lead for n in family}))
        return next(valid, max(lead, least))

    @cached_property
    def leads(self) -> list[int]:
        """The sizes that vary together with values and layouts, from a row's length or the keys' number."""
        if not self._subject.has_heads:
            dim = self._subject.row_dim(self.base)
            row = self.base.operands[0].shape[dim] if dim != -1 else None
            return sorted(self.families, key=lambda lead: lead != row)
        query, key = (*self.base.operands, *self.base.operands)[:2]
        leads = [lead for lead in self.families if lead not in query.shape[-1:]]
        return sorted(leads, key=lambda lead: lead not in key.shape[-2:-1])

    def _can_grow(self, family: tuple[int, ...]) -> bool:
        sizes = {n: n * _PROBE for n in family}
        if sum(map(math.prod, self._shapes(sizes))) > _MOST_PROBED:
            sizes = {n: n // 2 for n in family}
        return self._is_valid_at(sizes)

    def _is_valid_at(self, sizes: Sizes) -> bool:
        try:
            return self._subject.is_valid(self._subject.adapted(self._built("probe", sizes, Change())))
        except OutsideDomainError:
            return False

    def _shapes(self, sizes: Mapping[int, int]) -> list[Shape]:
        return [tuple(sizes.get(n, n) for n in x.shape) for x in self.base.operands]

    def _resolved(self, wanted: Mapping[int, int]) -> Sizes:
        """The nearest sizes that keep the proportions, and that the domain admits."""
        found: Sizes = {}
        #: How far a size outgrows its proportion, as a head does the part of it that is rotated.
        beyond: Sizes = {}
        for lead, family in self.families.items():
            step = self._steps[lead]
            size = -(-wanted.get(lead, lead) // step) * step
            places = [place for n, place in self._subject.places(self.base) if n == lead]
            size = nearest_size(self._subject.domain, size, places) or size
            if len(family) == 1 and any(lead in other[1:] for other in self.families.values()):
                beyond[lead] = max(size - lead, 0)
            elif size != lead:
                found |= {n: max(n * size // lead, 1) for n in family}
        return found | {lead: found.get(lead, lead) + more for lead, more in beyond.items() if more}

    def _cost(self, wanted: Mapping[int, int]) -> float:
        return self._subject.cost(self.base, self._shapes(self._resolved(wanted)))

    def reaches(self, lead: int, size: int) -> bool:
        """Whether the domain admits anything near this size."""
        return 4 * self._resolved({lead: size}).get(lead, lead) > size

    def affordable(
        self, wanted: Mapping[int, int], limit: float, held: int | None = None, *, smallest: int = 1
    ) -> Sizes | None:
        """`wanted`, with sizes other than `held` halved until the call costs no more than `limit`.

        Those that were not asked for go first, and a cut that turns out not to be needed is undone.
        """
        sizes = whole = {lead: wanted.get(lead, lead) for lead in self.families}
        every = [lead for lead in self.families if lead != held and (lead in wanted or lead in self.leads)]
        rest = [lead for lead in every if lead not in wanted]
        for leads, least in itertools.product((rest, every), range(3, smallest - 1, -1)):
            while self._cost(sizes) > limit and (longer := [x for x in leads if sizes[x] > least]):
                options = [sizes | {x: _halved(sizes[x], least)} for x in longer]
                sizes = min(options, key=lambda x: (self._cost(x), max(x.values())))
        if self._cost(sizes) > limit:
            return None
        for lead in every:
            if sizes[lead] != whole[lead] and self._cost(restored := sizes | {lead: whole[lead]}) <= limit:
                sizes = restored
        return sizes

    def _built(self, label: str, sizes: Sizes, change: Change) -> Call:
        draw, made = Draw(f"{self.base.op}/{label}"), {}
        for n, (contents, shape) in enumerate(zip(self._contents, self._shapes(sizes), strict=True)):
            x = contents.made(shape, change.kind if change.target in (n, None) else ORDINARY, draw)
            if contents.indexes:
                x = contents.within(x, sizes.get(contents.indexes, contents.indexes), draw)
            made[contents.operand] = in_layout(x, change.layouts.get(n, PLAIN))
        count, turned = itertools.count(), [n for bit, n in enumerate(self._flags) if change.flags >> bit & 1]

        def changed(x: Any) -> Any:
            if isinstance(x, Array):
                return made[x]
            if type(x) is bool:
                return x != (next(count) in turned)
            return x * change.scale if type(x) is float and self.has_floats else resized_argument(x, sizes)

        return self.base.mapped("", changed).variant("", label=label, layouts={})

    def call(self, change: Change, suffix: str = "") -> Call:
        """Its name says all that was changed, and decides its data."""
        sizes = self._resolved(change.sizes)
        shapes = dict.fromkeys("x".join(map(str, shape)) for shape in self._shapes(sizes) if shape)
        words = [self.base.label.replace("@", "&"), "_".join(list(shapes)[:3])]
        if change.kind != ORDINARY:
            words.append(change.kind + ("" if change.target is None else f"={change.target}"))
        words += [f"{n}={layout.name}" for n, layout in change.layouts.items() if layout is not PLAIN]
        if change.scale != 1 and self.has_floats:
            words.append(f"scalars={change.scale:g}")
        if flags := change.flags % 2**self.flags:
            words.append(f"flags={flags}")
        return self._built("+".join(filter(None, (*words, suffix))), sizes, change)
