"""Operators that read or write along one dimension, where an index tensor says."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Draw,
    Family,
    Limitation,
    Operator,
    Shape,
    Traits,
    array,
    describe,
    dtypes,
    explicit,
    extra_calls,
    leave_out,
    sizes,
    special_values,
)
from torchstone.operators.indexing.crowded_gradients import of_reading
from torchstone.operators.indexing.index_data import (
    NARROW_SUM,
    NO_ROWS,
    UNCHECKED,
    Fill,
    lengths,
    special,
    varied,
)


@dataclass(frozen=True)
class IndexOpSpec(Family):
    #: The positional arguments, from the tensor, the dimension, the index and the source.
    arrange: Callable[[Array, int, Array, Array], Sequence[Any]]
    #: The index names whole slices; or single elements along the dimension; or of the flattened tensor.
    kind: Literal["slices", "elements", "flat"]
    #: What happens to values that go to one place: "any" may remain, or a reduction such as "sum" joins them.
    reduce: str = "none"
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    negative_indices: bool = False
    int32_indices: bool = False

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        if self.kind == "flat" and self.reduce != "none":
            yield NO_ROWS

    def operands(self, draw: Draw, fill: Fill, shape: Shape, dim: int, count: int) -> tuple[Array, ...]:
        """A tensor, and an index and a source for `count` positions along `dim`."""
        size, taken = shape[dim], list(shape)
        if self.kind == "flat":
            size, taken, dim = math.prod(shape), [count], 0
        taken[dim] = min(count, size) if self.reduce == "any" or not size else count
        if self.reduce == "any":
            others = [1 if self.kind == "slices" else n for n in taken]
            others[dim] = size
            order = np.argsort(draw.rng("places", shape).random(others), dim)
            places = np.take(order, range(taken[dim]), dim)
            index = array(places.ravel() if self.kind == "slices" else places, torch.int64)
        else:
            index = draw.indices(taken[dim] if self.kind == "slices" else taken, size)
        return fill(shape), index, fill(tuple(taken))

    def call(self, label: str, dim: int, x: Array, index: Array, source: Array, **keywords: Any) -> Call:
        return Call(label, *self.arrange(x, dim, index, source), **keywords)

    def in_range(self, draw: Draw, dtype: torch.dtype) -> Fill:
        """Values that can be combined by the dozen and stay in range."""
        if self.reduce == "prod" and dtypes.is_inexact(dtype):
            return lambda shape: draw.magnitudes(shape, dtype, -1, 0 if dtype.is_complex else 1)
        return partial(draw.ordinary, dtype=dtype) if self.reduce in ("sum", "mean") else varied(draw, dtype)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        fill = self.in_range(draw, dtype)
        geometries: list[tuple[Shape, int, int]] = [((2, 3, 7, 5), 2, 6), ((5, 37), -1, 29), ((11, 19), 0, 9)]
        if self.kind == "flat":
            geometries = [((2, 3, 7, 5), 2, 54)]
        for shape, dim, count in geometries:
            yield self.call(f"dim={dim}", dim, *self.operands(draw, fill, shape, dim, count))
        for name, keywords in self.options.items():
            yield self.call(name, 1, *self.operands(draw, fill, (3, 7, 5), 1, 9), **keywords)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        fills = {"special": special(draw, dtype)}
        if self.reduce not in ("none", "any") and dtypes.is_inexact(dtype):
            fills = {name: special(draw, dtype, [name]) for name in ("zero", "inf", "nan")}
            fills["negative"] = lambda shape: draw.ordinary(shape, dtype, -2, -0.5)
        for option, keywords in {"": {}, **self.options}.items():
            for name, fill in fills.items():
                operands = self.operands(draw, fill, (5, 13, 7), 1, 11)
                yield self.call(f"{option}/{name}" if option else name, 1, *operands, **keywords)

        x, index, source = self.operands(draw, self.in_range(draw, dtype), (5, 13, 7), 1, 11)
        size = x.size if self.kind == "flat" else 13
        if self.negative_indices:
            yield self.call("negative-index", 1, x, index.with_values(index.data - size), source)
        if self.int32_indices:
            yield self.call("int32-index", 1, x, array(index.data, torch.int32), source)

        crowded = replace(self, reduce="none")
        whole: Fill = partial(draw.integers, dtype=dtype, low=-1, high=1)
        for name, dim, shape in (("rows", 0, (3, 37)), ("columns", 1, (5, 3)), ("vector", 0, (2,))):
            fill = whole if self.reduce in ("sum", "mean", "prod") else varied(draw, dtype)
            x, index, source = crowded.operands(draw, fill, shape, dim, 100)
            yield self.call(f"duplicates/{name}", dim, x, index, source)
            last = index.with_values(np.full(index.shape, index.data.max()))
            yield self.call(f"last-only/{name}", dim, x, last, source)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        fill = self.in_range(draw, dtype)
        empty = {"no-index": ((3, 5), 1, 0), "no-rows": ((0, 5), 1, 3), "empty": ((3, 0), 1, 0)}
        sized = empty | {f"rank={len(shape)}": (shape, len(shape) // 2, 2) for shape in sizes.RANKS[1:]}
        sized |= {f"indices={n}": ((n + 2,), 0, n) for n in lengths(0, 3)}
        sized |= {f"inner={n}": ((3, n), 0, 2) for n in lengths(1, 3)}
        sized |= {f"outer={n}": ((n, 3), 1, 2) for n in lengths(2, 3)}
        for label, (shape, dim, count) in sized.items():
            yield self.call(label, dim, *self.operands(draw, fill, shape, dim, count))

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        if self.kind == "flat":
            x = varied(draw, dtype)((5, 37))
            yield self.call("rows", 1, x, draw.indices((7, 13), x.size).as_batch(), x)
            return
        x, index, source = self.operands(draw, self.in_range(draw, dtype), (3, 7, 37), 1, 3)
        index = index.as_batch() if self.kind == "elements" else index
        yield self.call("rows", 1, x.as_batch(), index, source.as_batch())

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x, index, source = self.operands(draw, varied(draw, dtype), (3, 5), 1, 4)
        yield self.call("float-index", 1, x, array(index.data, torch.float32), source)
        if self.kind != "flat":
            yield self.call("dim=2", 2, x, index, source)

    def bounds(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for dim in range(1 if self.kind == "flat" else 2):
            x, index, source = self.operands(draw, varied(draw, dtype), (5, 37), dim, 4)
            size = x.size if self.kind == "flat" else x.shape[dim]
            wrongs = {"past-the-end": size, "before-the-start": -size - 1}
            if not self.negative_indices:
                wrongs["negative"] = -1
            for name, wrong in wrongs.items():
                places = np.append(index.data.ravel()[:-1], wrong).reshape(index.shape)
                yield self.call(f"dim={dim}/{name}", dim, x, index.with_values(places), source)


def _reading(x: Array, dim: int, index: Array, source: Array) -> Sequence[Any]:
    return x, dim, index


def _writing(*extra: Any) -> Callable[..., Sequence[Any]]:
    return lambda *operands: (*operands, *extra)


def _subscript(x: Array, dim: int, index: Array, source: Array) -> Sequence[Any]:
    return x, (*[slice(None)] * (dim + x.ndim if dim < 0 else dim), index)


def _filling(x: Array, dim: int, index: Array, source: Array) -> Sequence[Any]:
    value = source.data.flat[0].item() if source.size else 1
    return x, dim, index, value if abs(value) < 2**15 else 1


IndexOpSpec(_reading, "slices", int32_indices=True).register("index_select")
IndexOpSpec(_reading, "elements").register("gather")
IndexOpSpec(_subscript, "slices", negative_indices=True, int32_indices=True).register("__getitem__")
IndexOpSpec(lambda x, dim, index, _: (x, index, dim), "elements").register("take_along_dim")
IndexOpSpec(lambda x, dim, index, _: (x, index), "flat", negative_indices=True).register("take")
IndexOpSpec(_writing(), "slices", "any").register("index_copy")
IndexOpSpec(_filling, "slices", negative_indices=True).register("index_fill")
IndexOpSpec(_writing(), "slices", "sum", {"alpha": {"alpha": 2}}, int32_indices=True).register("index_add")
IndexOpSpec(_writing(), "elements", "any").register("scatter")
IndexOpSpec(_writing(), "elements", "sum").register("scatter_add")
_PUT = IndexOpSpec(lambda x, dim, index, source: (x, index, source), "flat", "any", negative_indices=True)
_PUT.register("put")
leave_out(UNCHECKED, "take_along_dim")
leave_out(NARROW_SUM, "take")

_SCATTERS = ("scatter", "scatter_add", "scatter_reduce")
for _how in ("sum", "mean", "prod", "amax", "amin"):
    _spec = IndexOpSpec(_writing(_how), "elements", _how, {"without-self": {"include_self": False}})
    _spec.register(f"scatter_reduce.{_how}")
    if _how != "sum":
        replace(_spec, kind="slices", int32_indices=True).register(f"index_reduce.{_how}")


def _multiplies_by_one_number(call: Call) -> bool:
    """In 16 bits, the CPU's kernel for that drops an operand that the next slice needs."""
    _, dim, _, source, _ = call.origin.args
    strides = call.layout_of(source).strides(source.shape)
    others = [n > 1 and strides[axis] for axis, n in enumerate(source.shape) if axis != dim % source.ndim]
    return source.dtype in dtypes.HALVES and bool(source.size and others) and not any(others)


describe(Traits(fatal_on_cpu=_multiplies_by_one_number), "index_reduce.prod")
describe(
    Traits(gradient_error=of_reading),
    *("index_select", "gather", "__getitem__", "take", "take_along_dim"),
    *("repeat_interleave", "_unsafe_masked_index"),
)


@extra_calls("arguments", "gather", *_SCATTERS)
def smaller_index(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """The index may be smaller than the tensor and the source in every dimension, or the same in each row."""
    how = op.full_name.partition(".")[2]
    fill = IndexOpSpec(_reading, "elements", how or "sum").in_range(draw, dtype)

    def call(label: str, shape: Shape, dim: int, index: Array, source: Shape) -> Call:
        rest = () if op.name == "gather" else (fill(source), *filter(None, [how]))
        return Call(label, fill(shape), dim, index, *rest)

    rows = np.array([draw.permutation(11).data[:7] for _ in range(5)])
    yield call("smaller", (5, 11), 1, array(rows[:3], torch.int64), (6, 9))
    yield call("one-row", (5, 11), 1, array(rows[:1], torch.int64), (6, 9))
    if op.name != "gather":
        yield call("same-shape", (5, 11), 1, array(rows[:3], torch.int64), (3, 7))
    # A GPU and the CPU both have a faster kernel for an index that is expanded along the rows.
    if op.name != "scatter":
        column = np.broadcast_to(draw.indices((23, 1), 7).data, (23, 37))
        yield call("expanded", (7, 37), 0, array(column, torch.int64).laid_out(explicit((1, 0))), (23, 37))


def _with_matching_source(call: Call) -> Call | None:
    index, source = call.args[2:4]
    return None if isinstance(source, Array) and source.shape != index.shape else call


_NO_BACKWARD = Limitation("gradients", "PyTorch documents no backward", part="a source larger than the index")
NO_REDUCE = Limitation(
    ("typical", "combinations"),
    "PyTorch's CPU lacks it, so a backend need not have it",
    part="the keyword reduce",
    only_in=[torch.complex32],
)
describe(Traits(differentiated=_with_matching_source), *_SCATTERS)
leave_out(_NO_BACKWARD, *_SCATTERS)
leave_out(NO_REDUCE, "scatter")
_CONTESTED = "the result would have no derivative; the axis values has them"
leave_out(
    Limitation("combinations", _CONTESTED, part="several values assigned to one place"),
    *("index_copy", "scatter", "put", "index_put"),
)


@extra_calls("typical", "scatter")
def scatter_forms(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x, index = draw.ordinary((5, 11), dtype), draw.indices((5, 7), 11)
    number = draw.ordinary((), dtype, 1, 3).data.item()
    yield Call("number", x, 1, index, number)
    if not NO_REDUCE.covers(dtype):
        for how in ("add", "multiply"):
            yield Call(f"number/{how}", x, 1, index, number, reduce=how)
            yield Call(how, x, 1, index, draw.ordinary((5, 7), dtype, -2, 2), reduce=how)


@extra_calls("arguments", "index_fill")
def fill_with_tensor(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("tensor", varied(draw, dtype)((5, 11)), 1, draw.indices(4, 11), draw.ordinary((), dtype))


@extra_calls("values", "index_fill")
def fill_with_special_numbers(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x, index = varied(draw, dtype)((5, 11)), draw.indices(4, 11)
    for name, numbers in special_values(dtype).items():
        if name in ("zero", "wide", "min", "max", "inf", "nan"):
            yield Call(f"number={name}/first", x, 1, index, numbers[0])
            if len(numbers) > 1:
                yield Call(f"number={name}/last", x, 1, index, numbers[-1])


@extra_calls("arguments", "put")
def put_accumulating(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x, source = draw.ordinary((5, 7), dtype), draw.ordinary((3, 19), dtype)
    yield Call("accumulate", x, draw.integers((3, 19), torch.int64, -35, 34), source, True)


@extra_calls("arguments", "take_along_dim")
def take_broadcast(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = varied(draw, dtype)((5, 11))
    yield Call("flat", x, draw.indices((3, 7), 55))
    yield Call("broadcast", x, draw.indices((1, 7), 11), 1)
