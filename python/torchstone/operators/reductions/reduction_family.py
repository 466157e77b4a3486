"""The calls of any operator that works along dimensions, made from a short description of it."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

from torchstone.operators import (
    SAVES_TIME,
    Array,
    Axis,
    Call,
    Calls,
    Data,
    Draw,
    Family,
    Form,
    Limitation,
    Operator,
    Shape,
    array,
    dtypes,
    ids,
    layouts,
    sizes,
)
from torchstone.operators.reductions import special_lines
from torchstone.operators.reductions.line_contents import Contents, Fill
from torchstone.operators.reductions.lines import Dim, axes_of

Keywords = Mapping[str, Any]
#: What `dim` can be: left out, a number, a tuple.
DimKind = Literal["whole", "one", "several"]

#: Lengths up to this one cost little.
_CHEAP = 1025
_GENERAL = (3, 5, 2, 7)
_WIDER = {
    **dict.fromkeys(dtypes.HALVES, torch.float32),
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}
_WIDEST = (torch.float64, torch.complex128)

_COMPOSITE = "it is an alias or a composition of operators that have their own cases"
_FEWER_SIZES = Limitation("sizes", SAVES_TIME, part="many lengths and ranks", except_in=[torch.float32])
_FEWER_VALUES = Limitation("values", SAVES_TIME, part="some classes of values", except_in=[torch.float32])
_ONE_SIZE = Limitation("combinations", SAVES_TIME, part="many lines that are long too")
_MODEL_DTYPES = (torch.float32, *dtypes.HALVES)
NO_ROWS = Limitation("batched", "its result has no independent rows")
NO_NAN = Limitation("values", "PyTorch does not define the result", part="NaN", only_in=dtypes.FLOATS)
NO_UPCAST = Limitation("typical", "PyTorch's forward-mode formula ignores dtype=", part="upcasts")


def arranged(rows: Data, shape: Shape, axes: Sequence[int]) -> Data:
    """A tensor of this shape whose lines along `axes` are these rows."""
    order = [*(axis for axis in range(len(shape)) if axis not in axes), *axes]
    return rows.reshape([shape[axis] for axis in order]).transpose(np.argsort(order).tolist()).copy()


def _label(*parts: str, **keywords: Any) -> str:
    return "+".join(filter(None, (*parts, *(f"{key}={value}" for key, value in keywords.items()))))


def _shape_label(shape: Shape, dim: Dim, keywords: Keywords) -> str:
    where = "" if dim is None else f"dim={dim}" if isinstance(dim, int) else f"dims={dim}"
    return _label("x".join(map(str, shape)) or "scalar", where, **keywords)


@dataclass(frozen=True)
class ReductionSpec(Family):
    contents: Contents
    dim_kinds: Collection[DimKind] = ("whole", "one", "several")
    keepdim: bool = True
    #: Its own keywords. Calls take turns with them; the first set is the one most used.
    options: Sequence[Keywords] = ({},)
    #: Keywords that every call has, given the operand's dtype.
    required: Callable[[torch.dtype], Keywords] = lambda dtype: {}
    #: The arguments after the operand, given it and the length of its lines.
    more_args: Callable[[Array, int, Draw], tuple[Any, ...]] = lambda x, length, draw: ()
    #: Further valid keywords, and invalid ones, for an operand of shape (3, 5, 7).
    more_options: Sequence[Keywords] = ()
    invalid: Sequence[Keywords] = ()
    refused_dtypes: Sequence[torch.dtype] = ()
    #: The values of `dtype=` for an operand's dtype.
    casts: Callable[[torch.dtype], Sequence[torch.dtype]] = lambda dtype: ()
    #: The length of the longest inner line in a typical call.
    typical_length: int = 37
    #: The fewest elements that a line may have. Above 0, the operand also needs a dimension.
    min_length: int = 0
    #: What a line of no elements gives. "refused": PyTorch takes no empty operand at all.
    empty: Literal["result", "error", "refused", "unspecified"] = "result"
    #: It is another spelling of an operator that is tested at every size, or is composed of such.
    is_composite: bool = False
    has_mask: bool = False
    #: The `more_options` of a masked operator, which its space does not take.
    masked_options: Sequence[Keywords] = ()
    #: `dim` names the one dimension that is not reduced.
    reduces_others: bool = False
    #: It takes `out=` along a dimension, though OpInfo says not; as so many tensors.
    out_count: int = 0
    #: The dtypes of the `long` axis, unless `omitted` removes it.
    long_in: Collection[torch.dtype] = (torch.float32,)
    omitted: Collection[Limitation] = ()
    variants: bool = False

    def masked(self, **changes: Any) -> "ReductionSpec":
        """The counterpart in `torch.masked`, which Python composes of plain operators."""
        plain = replace(self, more_options=(), masked_options=self.more_options, out_count=0)
        return replace(plain, has_mask=True, is_composite=True, **changes)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from (*self.omitted, _FEWER_SIZES)
        yield _ONE_SIZE if self.is_composite else replace(_ONE_SIZE, except_in=_MODEL_DTYPES)
        if self.is_composite:
            yield _FEWER_VALUES
            yield Limitation(("values", "sizes"), _COMPOSITE, part="many arrangements of the elements")
            yield Limitation("long", _COMPOSITE)
        elif not any("long" in limitation.axes for limitation in self.omitted):
            yield Limitation("long", SAVES_TIME, except_in=self.long_in)
        if "one" not in self.dim_kinds:
            yield NO_ROWS
        if self.casts(torch.float64):
            yield Limitation(("typical", "arguments"), "no dtype is wider", part="upcasts", only_in=_WIDEST)

    def supplies(self, axis: Axis, op: Operator, dtype: torch.dtype) -> bool:
        return axis != "layouts" or self.out_count > 0

    def _takes(self, dim: Dim) -> bool:
        return ("whole" if dim is None else "one" if isinstance(dim, int) else "several") in self.dim_kinds

    def _reduced(self, shape: Shape, dim: Dim) -> tuple[int, ...]:
        axes = axes_of(dim, len(shape))
        return tuple(axis for axis in range(len(shape)) if axis not in axes) if self.reduces_others else axes

    def _operand(self, fill: Fill, shape: Shape, dim: Dim, dtype: torch.dtype, draw: Draw) -> Array:
        if not math.prod(shape):
            return array(np.zeros(shape), dtype)
        axes = self._reduced(shape, dim)
        length = math.prod(shape[axis] for axis in axes)
        rows = fill(draw, (math.prod(shape) // length, length), dtype)
        return array(arranged(rows, shape, axes), dtype, broadcastable=True)

    def _call(self, label: str, x: Array, dim: Dim, draw: Draw, keywords: Keywords) -> Call:
        axes = self._reduced(x.shape, dim)
        length = math.prod(x.shape[axis] for axis in axes)
        keywords = {**self.required(x.dtype), **({} if dim is None else {"dim": dim}), **keywords}
        if self.has_mask and "mask" not in keywords:
            mask = draw.mask(x.shape, 0.8)
            # The deviation of a lone element is 0, where the root has no derivative.
            keywords["mask"] = mask.with_values(mask.data | (mask.data.sum(axes, keepdims=True) == 1))
        return Call(label, x, *self.more_args(x, length, draw), **keywords)

    def _typical_call(self, shape: Shape, dim: Dim, dtype: torch.dtype, draw: Draw, option: Keywords) -> Call:
        x = self._operand(self.contents.typical, shape, dim, dtype, draw)
        return self._call(_shape_label(shape, dim, option), x, dim, draw, option)

    def _keepdim(self, dim: Dim, keep: object) -> Keywords:
        return {"keepdim": True} if keep and self.keepdim and dim is not None else {}

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        sites: list[tuple[Shape, Dim]] = [
            (_GENERAL, 1),
            ((3, 2, self.typical_length), -1),
            ((3, 37), 0),
            (_GENERAL, None),
            (_GENERAL, (0, 2)),
            ((5, 7, 3), (-1, -2)),
            ((37, 3), 1) if "one" in self.dim_kinds else ((3,), None),
        ]
        sites = [site for site in sites if self._takes(site[1])]
        for index in range(max(len(sites), len(self.options))):
            shape, dim = sites[index % len(sites)]
            keywords = {**self._keepdim(dim, index % 3 == 1), **self.options[index % len(self.options)]}
            yield self._typical_call(shape, dim, dtype, draw, keywords)
        if _WIDER.get(dtype) in self.casts(dtype) and NO_UPCAST not in self.omitted:
            yield self._typical_call((3, 5, 7), -2, dtype, draw, {**self.options[0], "dtype": _WIDER[dtype]})

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        fill = self.contents.background or self.contents.typical
        background = dtypes.convert(fill(draw, (3, special_lines.LENGTH), dtype), dtype)
        for name, pair in special_lines.planted_values(dtype).items():
            if name != "nan" or NO_NAN not in self.omitted:
                rows = special_lines.planted(background, *pair)
                yield from self._each_way(name, rows, special_lines.lone_lines(name), dtype, draw)
        for name, rows in special_lines.filled(draw, 5, dtype):
            if name in special_lines.MAIN_CLASSES or not (self.is_composite and _FEWER_VALUES.covers(dtype)):
                yield from self._each_way(name, rows, {"whole": 0}, dtype, draw)

    def _each_way(self, name: str, rows: Data, lone: dict[str, int], dtype: torch.dtype, draw: Draw) -> Calls:
        """The rows as inner lines, as outer lines, and the `lone` ones as whole tensors."""
        first, x = self.options[0], array(rows, dtype, broadcastable=True)
        inner, outer = (0, 1) if self.reduces_others else (1, 0)
        if "one" in self.dim_kinds:
            options = self.options
            if self.has_mask or (self.is_composite and _FEWER_VALUES.covers(dtype)):
                options = [options[ids.seed(name) % len(options)]]
            for option in options:
                yield self._call(_label(name, "inner", **option), x, inner, draw, option)
            if not self.is_composite:  # enough lines side by side to fill the vectors
                wide = np.resize(x.data, (35, special_lines.LENGTH))
                yield self._call(f"{name}+outer", x.with_values(wide.T.copy()), outer, draw, first)
        if "whole" in self.dim_kinds and not (self.is_composite and "one" in self.dim_kinds):
            for place, row in lone.items():
                options = self.options if "one" not in self.dim_kinds and place == "last" else [first]
                for option in options:
                    line = x.with_values(x.data[row])
                    yield self._call(_label(name, place, **option), line, None, draw, option)

    def _arrangements(self, n: int) -> list[tuple[Shape, Dim]]:
        """`n` as the length of inner, outer and lone lines, as their number, and around a kept dimension."""
        width = 3 if n <= _CHEAP else 2
        sites: list[tuple[Shape, Dim]] = [((width, n), 1), ((n, width), 0)]
        if not self.reduces_others:
            sites.append(((n,), None if "whole" in self.dim_kinds else 0))
        sites += [((n, width), -1), ((width, n), -2)]
        if n <= _CHEAP:
            sites += [((2, 2, n), (0, 2)), ((2, n, 3), 1)]
        return [site for site in sites if self._takes(site[1])]

    def _lengths(self, dtype: torch.dtype) -> Iterator[tuple[Shape, Dim]]:
        """A few lengths meet many arrangements. The others take turns, and all of them only in float32."""
        lengths, longest = sorted((*sizes.LENGTHS[1:], *sizes.BETWEEN)), sizes.LENGTHS[-1]
        thinned = _FEWER_SIZES.covers(dtype)
        if thinned and self.is_composite:
            lengths, thorough = [2, 17, 65, 257], {4097: 1 if self.has_mask else 3}
        elif thinned:
            lengths = [n for n in lengths[:-9] if n in sizes.THRESHOLDS[2::3] or ids.seed(n, dtype) % 2]
            thorough = {2: 2, 129: 7, _CHEAP: 5, longest: 5 if dtype in dtypes.HALVES else 3}
        elif self.is_composite:
            lengths, thorough = lengths[1:-9:3], {129: 7, longest: 4}
        else:
            thorough = dict.fromkeys((17, 129, _CHEAP, longest), 7)
        for index, n in enumerate(lengths):
            sites, ways = self._arrangements(n), 3 if n <= _CHEAP and not thinned else 1
            yield from (sites[(index + way) % len(sites)] for way in range(ways))
        for n, ways in thorough.items():
            yield from self._arrangements(n)[:ways]

    def _shapes(self, dtype: torch.dtype) -> Iterator[tuple[Shape, Dim]]:
        step = 4 if self.is_composite or _FEWER_SIZES.covers(dtype) else 1
        for shape in sizes.RANKS[::step]:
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
        if not self.is_composite:  # many lines that are long, too
            yield from (((67, 259), 0), ((259, 67), 1), ((17, 33, 35), (0, 2)))

    def _allows(self, shape: Shape, dim: Dim) -> bool:
        if self.reduces_others:
            return len(shape) > 1 and all(shape)
        return min((shape[axis] for axis in axes_of(dim, len(shape))), default=0) >= self.min_length

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for shape, dim in dict.fromkeys(self._shapes(dtype)):
            if self._takes(dim) and self._allows(shape, dim):
                turn = ids.seed(shape, dim)
                option = self.options[(turn // 6) % len(self.options) if turn % 2 and all(shape) else 0]
                keywords = {**self._keepdim(dim, turn % 3 == 0), **option}
                x = self._operand(self.contents.sensitive, shape, dim, dtype, draw)
                yield self._call(_shape_label(shape, dim, keywords), x, dim, draw, keywords)

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        shape, typical, first = (3, 5, 7), self.contents.typical, self.options[0]
        dims = list(filter(self._takes, (None, -3, 1, 2, (1,), (2, 0), (-3, 1), (0, 1, 2))))
        for (index, dim), option in itertools.product(enumerate(dims), self.options):
            if option is first or ids.seed(dim, _label(**option)) % 3 == 0:
                keywords = {**self._keepdim(dim, index % 2), **option}
                yield self._typical_call(shape, dim, dtype, draw, keywords)
        for option in self.more_options:
            x = self._operand(typical, shape, option.get("dim") or None, dtype, draw)
            yield self._call(_label(**option) or "defaults", x, None, draw, {**first, **option})
        for index, target in enumerate(self.casts(dtype)):
            dim = dims[index % len(dims)]
            x = convertible(self._operand(typical, shape, dim, dtype, draw), target)
            keywords = {**first, "dtype": target}
            yield self._call(_shape_label(shape, dim, keywords), x, dim, draw, keywords)
        if self.has_mask:
            x = self._operand(typical, shape, 1, dtype, draw)
            masks = {"row": draw.mask(7), "column": draw.mask((5, 1)), "sparse": draw.mask(shape, 0.2)}
            for name, mask in {"none": None, **masks}.items():
                yield self._call(f"mask={name}", x, 1, draw, {**first, "mask": mask})
        for option in self.masked_options:
            dim = option.get("dim") or None
            x = self._operand(typical, shape, dim, dtype, draw)
            yield self._call(_label(**option), x, dim, draw, {**first, **option})

    def layouts(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for dim in (1, -1):
            call = self._typical_call(_GENERAL, dim, dtype, draw, self._keepdim(dim, dim == 1))
            for layout in (layouts.PLAIN, layouts.DENSE, *layouts.WRITABLE):
                if not layout.lazy:
                    settings = {"form": Form.OUT, "out_layout": layout, "several_outs": self.out_count > 1}
                    yield call.variant(f"out={layout.name}", **settings)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x, first = draw.ordinary((3, 5, 7), dtype), self.options[0]
        valid: Dim = 1 if "one" in self.dim_kinds else None
        dims: list[Dim] = [3, -4, (0, 3), (1, 1), (2, -1)]
        for dim in filter(self._takes, dims):
            yield self._call(f"dim={dim}", x, valid, draw, {**first, "dim": dim})
        for keywords in self.invalid:
            yield self._call(_label(**keywords), x, valid, draw, {**first, **keywords})
        for refused in self.refused_dtypes:
            yield self._call(dtypes.name_of(refused), draw.ordinary(x.shape, refused), valid, draw, first)
        if self.empty in ("error", "refused"):
            for dim in filter(self._takes, (None, 1)):
                yield self._typical_call((3, 0), dim, dtype, draw, first)
        if self.has_mask:
            yield self._call("mask-shape", x, valid, draw, {**first, "mask": draw.mask((5, 6))})
        own = Draw(f"{op}/scalar")  # so that the calls after these keep their data
        for dim in filter(self._takes, (1, -2)):
            yield self._call(f"scalar+dim={dim}", own.ordinary((), dtype), 0, own, {**first, "dim": dim})

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        shapes = [(7, 19)] if self.is_composite else [(7, 19), (7, 5, 3)]
        for shape in shapes:
            call = self._typical_call(shape, 0 if self.reduces_others else 1, dtype, draw, self.options[0])
            yield call.mapped("", lambda x: x.as_batch() if isinstance(x, Array) else x)

    def long(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        length, neutral = 2**24 + 35, self.contents.neutral
        if neutral is None or not dtypes.is_inexact(dtype):
            data = self.contents.sensitive(draw, (1, length), dtype)[0]
        else:
            data, stride = np.full(length, float(neutral)), 2**14 + 1
            data[::-stride] = self.contents.sensitive(draw, (1, length // stride + 1), dtype)[0, ::-1]
        dim = None if "whole" in self.dim_kinds else 0
        yield self._call("2^24+35", array(data, dtype), dim, draw, self.options[0])


def convertible(x: Array, target: torch.dtype) -> Array:
    """`x` with values whose conversion is defined, and the same whether or not a kernel converts first."""
    if not dtypes.is_inexact(x.dtype):
        return x.with_values(x.data % 7) if dtypes.is_inexact(target) and x.dtype != torch.bool else x
    if dtypes.is_inexact(target):
        return x.with_values(dtypes.convert(x.data, target))
    return x.with_values(np.abs(x.data)) if target == torch.uint8 else x


def float_casts(dtype: torch.dtype) -> Sequence[torch.dtype]:
    return (torch.complex64, torch.complex128) if dtype.is_complex else dtypes.FLOATS


#: An operator that works along one dimension, and keeps it.
scan = partial(ReductionSpec, dim_kinds=["one"], keepdim=False)
