"""The calls of any operator that works along dimensions, made from a short description of it."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from torchstone.catalogue.calls import Form
from torchstone.operators import (
    RANKS,
    TAILS,
    THRESHOLDS,
    Array,
    Axis,
    Call,
    Calls,
    Data,
    Draw,
    Operator,
    Shape,
    array,
    calls,
    dtypes,
    ids,
    layouts,
)
from torchstone.operators.reductions import special_lines as special
from torchstone.operators.reductions.line_contents import Contents, Fill

Dim = int | tuple[int, ...] | None
Keywords = Mapping[str, Any]
Reach = Literal["whole", "one", "several"]

#: Odd widths that fall between the thresholds, where a kernel's last tile is partly filled.
BETWEEN = (97, 193, 385, 577, 769, 895, 1001, 1537, 3001, 6145, 12289)
#: Lengths up to this one cost little.
_CHEAP = 1025
_GENERAL = (3, 5, 2, 7)
_WIDER = {
    **dict.fromkeys(dtypes.HALVES, torch.float32),
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}


def _axes(shape: Shape, dim: Dim) -> list[int]:
    if dim is None or not shape:
        return list(range(len(shape)))
    return sorted(axis % len(shape) for axis in ((dim,) if isinstance(dim, int) else dim))


def _arranged(rows: Data, shape: Shape, axes: Sequence[int]) -> Data:
    """A tensor of this shape whose lines along `axes` are these rows."""
    order = [*(axis for axis in range(len(shape)) if axis not in axes), *axes]
    return rows.reshape([shape[axis] for axis in order]).transpose(np.argsort(order)).copy()


def _words(keywords: Keywords) -> str:
    return "+".join(f"{key}={value}" for key, value in keywords.items())


def label_of(shape: Shape, dim: Dim, keywords: Keywords) -> str:
    size = "x".join(map(str, shape)) or "scalar"
    where = "" if dim is None else f"dim={dim}" if isinstance(dim, int) else f"dims={dim}"
    return "+".join(filter(None, (size, where, _words(keywords))))


@dataclass(frozen=True)
class Along:
    contents: Contents
    #: What `dim` can be: left out, a number, a tuple.
    reach: Collection[Reach] = ("whole", "one", "several")
    keepdim: bool = True
    #: Its own keywords. Calls take turns with them; the first set is the one most used.
    options: Sequence[Keywords] = ({},)
    #: The arguments after the operand, given it and the length of its lines.
    others: Callable[[Array, int, Draw], tuple[Any, ...]] = lambda x, length, draw: ()
    #: Further valid keywords, and invalid ones, for an operand of shape (3, 5, 7).
    further: Sequence[Keywords] = ()
    invalid: Sequence[Keywords] = ()
    refused_dtypes: Sequence[torch.dtype] = ()
    #: The values of `dtype=` for an operand's dtype.
    casts: Callable[[torch.dtype], Sequence[torch.dtype]] = lambda dtype: ()
    #: The length of the longest inner line in a typical call.
    typical_length: int = 37
    #: Whether a typical call has `dtype=`.
    typical_cast: bool = True
    #: What a line of no elements gives. "refused": PyTorch takes no empty operand at all.
    empty: Literal["result", "error", "refused", "unspecified"] = "result"
    #: Classes of planted values for which it has no defined result.
    undefined: Collection[str] = ()
    #: It is another spelling of an operator that is tested at every size, or is composed of such.
    derived: bool = False
    masked: bool = False
    #: `dim` names the one dimension that is not reduced.
    across: bool = False
    #: It takes `out=` along a dimension, though OpInfo says not; as so many tensors.
    outs: int = 0
    #: Keywords that every call has, given the operand's dtype.
    always: Callable[[torch.dtype], Keywords] = lambda dtype: {}
    #: The fewest elements that a line may have. Above 0, the operand also needs a dimension.
    shortest: int = 0
    #: The dtypes of the `batched` and `long` axes; None for all.
    batched_in: Collection[torch.dtype] | None = None
    long_in: Collection[torch.dtype] = (torch.float32,)

    def register(self, *names: str) -> None:
        """A name stands for that OpInfo alone, not for its variants."""
        axes: dict[Axis, Collection[torch.dtype] | None] = {
            "typical": None,
            "values": None,
            "sizes": None,
            "errors": None,
            "arguments": None,
            "layouts": None if self.outs else (),
            "batched": self.batched_in if "one" in self.reach and not self.across else (),
            "long": () if self.derived else self.long_in,
        }
        for axis, among in axes.items():
            calls(axis, *names, dtypes=among, variants=False)(getattr(self, axis))

    def _takes(self, dim: Dim) -> bool:
        return ("whole" if dim is None else "one" if isinstance(dim, int) else "several") in self.reach

    def _reduced(self, shape: Shape, dim: Dim) -> list[int]:
        axes = _axes(shape, dim)
        return [axis for axis in range(len(shape)) if axis not in axes] if self.across else axes

    def _operand(self, fill: Fill, shape: Shape, dim: Dim, dtype: torch.dtype, draw: Draw) -> Array:
        if not math.prod(shape):
            return array(np.zeros(shape), dtype)
        axes = self._reduced(shape, dim)
        length = math.prod(shape[axis] for axis in axes)
        rows = fill(draw, (math.prod(shape) // length, length), dtype)
        return array(_arranged(rows, shape, axes), dtype, broadcastable=True)

    def call(self, label: str, x: Array, dim: Dim, draw: Draw, keywords: Keywords) -> Call:
        axes = tuple(self._reduced(x.shape, dim))
        length = math.prod(x.shape[axis] for axis in axes)
        keywords = {**self.always(x.dtype), **({} if dim is None else {"dim": dim}), **keywords}
        if self.masked and "mask" not in keywords:
            mask = draw.mask(x.shape, 0.8)
            # The deviation of a lone element is 0, where the root has no derivative.
            keywords["mask"] = mask.with_values(mask.data | (mask.data.sum(axes, keepdims=True) == 1))
        return Call(label, x, *self.others(x, length, draw), **keywords)

    def _made(
        self, fill: Fill, shape: Shape, dim: Dim, dtype: torch.dtype, draw: Draw, keywords: Keywords
    ) -> Call:
        x = self._operand(fill, shape, dim, dtype, draw)
        return self.call(label_of(shape, dim, keywords), x, dim, draw, keywords)

    def _keeping(self, dim: Dim, keep: object) -> Keywords:
        return {"keepdim": True} if keep and self.keepdim and dim is not None else {}

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        sites: list[tuple[Shape, Dim]] = [
            (_GENERAL, 1),
            ((3, 2, self.typical_length), -1),
            ((3, 37), 0),
            (_GENERAL, None),
            (_GENERAL, (0, 2)),
            ((5, 7, 3), (-1, -2)),
            ((37, 3), 1) if "one" in self.reach else ((3,), None),
        ]
        sites = [site for site in sites if self._takes(site[1])]
        for index in range(max(len(sites), len(self.options))):
            shape, dim = sites[index % len(sites)]
            keywords = {**self._keeping(dim, index % 3 == 1), **self.options[index % len(self.options)]}
            yield self._made(self.contents.typical, shape, dim, dtype, draw, keywords)
        if self.typical_cast and _WIDER.get(dtype) in self.casts(dtype):
            keywords = {**self.options[0], "dtype": _WIDER[dtype]}
            yield self._made(self.contents.typical, (3, 5, 7), -2, dtype, draw, keywords)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        count = 2 * len(special.PLACES) + 3
        fill = self.contents.background or self.contents.typical
        background = dtypes.convert(np.tile(fill(draw, (3, special.LENGTH), dtype), (count // 3, 1)), dtype)
        for name, pair in special.planted_values(dtype).items():
            if name not in self.undefined:
                rows = special.planted(background, *pair)
                yield from self._each_way(name, rows, special.telling_lines(name), dtype, draw)
        for name, rows in special.filled(draw, 5, dtype):
            if name in special.FOREMOST or dtype == torch.float32 or not self.derived:
                yield from self._each_way(name, rows, {"whole": 0}, dtype, draw)

    def _each_way(
        self, name: str, rows: Data, picks: Mapping[str, int], dtype: torch.dtype, draw: Draw
    ) -> Calls:
        """The rows as inner lines, as outer lines, and some as whole tensors."""
        first, x = self.options[0], array(rows, dtype, broadcastable=True)
        inner, outer = (0, 1) if self.across else (1, 0)
        if "one" in self.reach:
            turn = self.options[ids.seed(name) % len(self.options)]
            few = self.masked or (self.derived and dtype != torch.float32)
            for option in (turn,) if few else self.options:
                label = "+".join(filter(None, (name, "inner", _words(option))))
                yield self.call(label, x, inner, draw, option)
            if not self.derived:  # enough lines side by side to fill the vectors
                wide = np.resize(x.data, (35, special.LENGTH))
                yield self.call(f"{name}+outer", x.with_values(wide.T.copy()), outer, draw, first)
        if "whole" in self.reach and not (self.derived and "one" in self.reach):
            for place, row in picks.items():
                for option in self.options if "one" not in self.reach and place == "last" else (first,):
                    label = "+".join(filter(None, (name, place, _words(option))))
                    yield self.call(label, x.with_values(x.data[row]), None, draw, option)

    def _arrangements(self, n: int) -> list[tuple[Shape, Dim]]:
        """`n` as the length of inner, outer and lone lines, as their number, and around a kept dimension."""
        width = 3 if n <= _CHEAP else 2
        sites: list[tuple[Shape, Dim]] = [((width, n), 1), ((n, width), 0)]
        sites += [] if self.across else [((n,), None if "whole" in self.reach else 0)]
        sites += [((n, width), -1), ((width, n), -2)]
        sites += [((2, 2, n), (0, 2)), ((2, n, 3), 1)] if n <= _CHEAP else []
        return [site for site in sites if self._takes(site[1])]

    def _lengths(self, dtype: torch.dtype) -> Iterator[tuple[Shape, Dim]]:
        """A few lengths meet many arrangements. The others take turns, and all of them only in float32."""
        lengths, longest = sorted((*TAILS[1:], *THRESHOLDS, *BETWEEN)), THRESHOLDS[-1]
        if dtype != torch.float32 and self.derived:
            lengths, thorough = [2, 17, 65, 257], {4097: 1 if self.masked else 3}
        elif dtype != torch.float32:
            lengths = [n for n in lengths[:-9] if n in THRESHOLDS[2::3] or ids.seed(n, dtype) % 2]
            thorough = {2: 2, 129: 7, _CHEAP: 5, longest: 5 if dtype in dtypes.HALVES else 3}
        elif self.derived:
            lengths, thorough = lengths[1:-9:3], {129: 7, longest: 4}
        else:
            thorough = dict.fromkeys((17, 129, _CHEAP, longest), 7)
        for index, n in enumerate(lengths):
            sites, ways = self._arrangements(n), 3 if n <= _CHEAP and dtype == torch.float32 else 1
            yield from (sites[(index + way) % len(sites)] for way in range(ways))
        for n, ways in thorough.items():
            yield from self._arrangements(n)[:ways]

    def _shapes(self, dtype: torch.dtype) -> Iterator[tuple[Shape, Dim]]:
        for shape in RANKS if dtype == torch.float32 and not self.derived else RANKS[::4]:
            rank = len(shape)
            yield from ((shape, dim) for dim in (None, -(rank // 2) - 1, rank // 4))
            yield shape, tuple(range(rank % 2, rank, 2)) or (0,)
        yield from (((2, 4, 1, 30, 1), dim) for dim in (-2, 2, (2, 4), (-2, -1)))
        yield (1, 1), 1
        if self.empty != "refused":
            yield from (((0, 3), 1), ((3, 0, 2), -1), ((2, 0, 3), (0, 2)))
        if self.empty == "result":
            yield from (((0,), None), ((0, 3), 0), ((3, 0), 1), ((2, 0, 3), (0, 1)), ((2, 0, 3), None))
        yield from self._lengths(dtype)
        if not self.derived:  # many lines that are long, too
            yield from (((67, 259), 0), ((259, 67), 1), ((17, 33, 35), (0, 2)))

    def _suits(self, shape: Shape, dim: Dim) -> bool:
        if self.across:
            return len(shape) > 1 and all(shape)
        return (
            not self.shortest or min((shape[axis] for axis in _axes(shape, dim)), default=0) >= self.shortest
        )

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for shape, dim in dict.fromkeys(self._shapes(dtype)):
            if self._takes(dim) and self._suits(shape, dim):
                turn = ids.seed(shape, dim)
                option = self.options[(turn // 6) % len(self.options) if turn % 2 and all(shape) else 0]
                keywords = {**self._keeping(dim, turn % 3 == 0), **option}
                yield self._made(self.contents.sharp, shape, dim, dtype, draw, keywords)

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        shape, typical, first = (3, 5, 7), self.contents.typical, self.options[0]
        dims: list[Dim] = [None, -3, 1, 2, (1,), (2, 0), (-3, 1), (0, 1, 2)]
        dims = list(filter(self._takes, dims))
        for (index, dim), option in itertools.product(enumerate(dims), self.options):
            if option is first or ids.seed(dim, _words(option)) % 3 == 0:
                yield self._made(
                    typical, shape, dim, dtype, draw, {**self._keeping(dim, index % 2), **option}
                )
        for keywords in self.further:
            x = self._operand(typical, shape, keywords.get("dim") or None, dtype, draw)
            yield self.call(_words(keywords) or "defaults", x, None, draw, {**first, **keywords})
        for index, target in enumerate(self.casts(dtype)):
            dim = dims[index % len(dims)]
            x = _convertible(self._operand(typical, shape, dim, dtype, draw), target)
            keywords = {**first, "dtype": target}
            yield self.call(label_of(shape, dim, keywords), x, dim, draw, keywords)
        if self.masked:
            x = self._operand(typical, shape, 1, dtype, draw)
            masks = {
                "none": None,
                "row": draw.mask(7),
                "column": draw.mask((5, 1)),
                "sparse": draw.mask(shape, 0.2),
            }
            for name, mask in masks.items():
                yield self.call(f"mask={name}", x, 1, draw, {**first, "mask": mask})

    def layouts(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for dim in (1, -1):
            call = self._made(self.contents.typical, _GENERAL, dim, dtype, draw, self._keeping(dim, dim == 1))
            for layout in (layouts.PLAIN, layouts.DENSE, *layouts.WRITABLE):
                if not layout.lazy:
                    settings = {"form": Form.OUT, "out_layout": layout, "several_outs": self.outs > 1}
                    yield call.variant(f"out={layout.name}", **settings)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x, first = draw.ordinary((3, 5, 7), dtype), self.options[0]
        valid: Dim = 1 if "one" in self.reach else None
        dims: list[Dim] = [3, -4, (0, 3), (1, 1), (2, -1)]
        for dim in filter(self._takes, dims):
            yield self.call(f"dim={dim}", x, valid, draw, {**first, "dim": dim})
        for keywords in self.invalid:
            yield self.call(_words(keywords), x, valid, draw, {**first, **keywords})
        for refused in self.refused_dtypes:
            yield self.call(dtypes.name_of(refused), draw.ordinary(x.shape, refused), valid, draw, first)
        for dim in filter(self._takes, (None, 1) if self.empty in ("error", "refused") else ()):
            yield self._made(self.contents.typical, (3, 0), dim, dtype, draw, first)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for shape in ((7, 19), (7, 5, 3))[: 1 if self.derived else 2]:
            call = self._made(self.contents.typical, shape, 1, dtype, draw, self.options[0])
            yield call.mapped("", lambda x: x.as_batch() if isinstance(x, Array) else x)

    def long(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        length, neutral = 2**24 + 35, self.contents.neutral
        if neutral is None or not dtypes.is_inexact(dtype):
            data = self.contents.sharp(draw, (1, length), dtype)[0]
        else:
            data, stride = np.full(length, float(neutral)), 2**14 + 1
            data[::-stride] = self.contents.sharp(draw, (1, length // stride + 1), dtype)[0, ::-1]
        dim = None if "whole" in self.reach else 0
        yield self.call("2^24+35", array(data, dtype), dim, draw, self.options[0])


def _convertible(x: Array, target: torch.dtype) -> Array:
    """`x` with values whose conversion is defined, and the same whether or not a kernel converts first."""
    if not dtypes.is_inexact(x.dtype):
        return x.with_values(x.data % 7) if dtypes.is_inexact(target) and x.dtype != torch.bool else x
    if dtypes.is_inexact(target):
        return x.with_values(dtypes.convert(x.data, target))
    return x.with_values(np.abs(x.data)) if target == torch.uint8 else x
