"""Operators that read or write along one dimension, where an index tensor says."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch

from torchstone.operators import (
    RANKS,
    Array,
    Call,
    Calls,
    Data,
    Draw,
    Operator,
    array,
    calls,
    dtypes,
    explicit,
    old_describe,
)
from torchstone.operators.indexing.index_data import Fill, Shape, lengths, special, varied


@dataclass(frozen=True)
class Along:
    #: The positional arguments, from the tensor, the dimension, the index and the source.
    arrange: Callable[[Array, int, Array, Array], Sequence[Any]]
    #: The index names whole slices; or single elements along the dimension; or of the flattened tensor.
    kind: Literal["slices", "elements", "flat"]
    #: What happens to values that go to one place: any may remain, or they are added, multiplied or compared.
    clash: Literal["none", "any", "sum", "prod", "extreme"] = "none"
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    negative: bool = False
    int32: bool = False
    checks_bounds: bool = True

    def register(self, name: str) -> None:
        for axis in ("typical", "values", "sizes", "errors"):
            calls(axis, name)(getattr(self, axis))  # type: ignore[arg-type, unused-ignore]
        if self.checks_bounds:
            calls("bounds", name)(self.bounds)
        if self.kind != "flat":
            calls("batched", name)(self.batched)

    def operands(
        self, draw: Draw, fill: Fill, shape: Shape, dim: int, count: int
    ) -> tuple[Array, Array, Array]:
        """A tensor, and an index and a source for `count` positions along `dim`."""
        size, taken = shape[dim], list(shape)
        if self.kind == "flat":
            size, taken, dim = math.prod(shape), [count], 0
        taken[dim] = min(count, size) if self.clash == "any" or not size else count
        if self.clash == "any":
            others = [1 if self.kind == "slices" else n for n in taken]
            others[dim] = size
            places = np.take(
                np.argsort(draw.rng("places", shape).random(others), dim), range(taken[dim]), dim
            )
            index = array(places.ravel() if self.kind == "slices" else places, torch.int64)
        else:
            index = draw.indices(taken[dim] if self.kind == "slices" else taken, size)
        return fill(shape), index, fill(tuple(taken))

    def call(self, label: str, dim: int, x: Array, index: Array, source: Array, **keywords: Any) -> Call:
        return Call(label, *self.arrange(x, dim, index, source), **keywords)

    def tame(self, draw: Draw, dtype: torch.dtype) -> Fill:
        """Values that can be combined by the dozen and stay in range."""
        if self.clash == "prod" and dtypes.is_inexact(dtype):
            return lambda shape: draw.magnitudes(shape, dtype, -1, 0 if dtype.is_complex else 1)
        return (lambda shape: draw.ordinary(shape, dtype)) if self.clash == "sum" else varied(draw, dtype)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        fill = self.tame(draw, dtype)
        layouts = (((2, 3, 7, 5), 2, 6), ((5, 37), -1, 29), ((11, 19), 0, 9))
        for shape, dim, count in layouts[: 1 if self.kind == "flat" else None]:
            count *= 9 if self.kind == "flat" else 1
            yield self.call(f"dim={dim}", dim, *self.operands(draw, fill, shape, dim, count))
        for name, keywords in self.options.items():
            yield self.call(name, 1, *self.operands(draw, fill, (3, 7, 5), 1, 9), **keywords)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        fills = {"special": special(draw, dtype)}
        if self.clash not in ("none", "any") and dtypes.is_inexact(dtype):
            fills = {name: special(draw, dtype, [name]) for name in ("zero", "inf", "nan")}
            fills["negative"] = lambda shape: draw.ordinary(shape, dtype, -2, -0.5)
        for option, keywords in {"": {}, **self.options}.items():
            for name, fill in fills.items():
                operands = self.operands(draw, fill, (5, 13, 7), 1, 11)
                yield self.call(f"{option}/{name}" if option else name, 1, *operands, **keywords)

        x, index, source = self.operands(draw, self.tame(draw, dtype), (5, 13, 7), 1, 11)
        size = x.size if self.kind == "flat" else 13
        if self.negative:
            yield self.call("negative-index", 1, x, index.with_values(index.data - size), source)
        if self.int32:
            yield self.call("int32-index", 1, x, array(index.data, torch.int32), source)

        crowded = replace(self, clash="none")
        whole: Fill = lambda shape: draw.integers(shape, dtype, -1, 1)  # noqa: E731
        for name, dim, shape in (("rows", 0, (3, 37)), ("columns", 1, (5, 3)), ("vector", 0, (2,))):
            fill = whole if self.clash in ("sum", "prod") else varied(draw, dtype)
            x, index, source = crowded.operands(draw, fill, shape, dim, 100)
            yield self.call(f"duplicates/{name}", dim, x, index, source)
            yield self.call(
                f"last-only/{name}", dim, x, index.with_values(index.data * 0 + index.data.max()), source
            )

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        fill = self.tame(draw, dtype)
        geometries = {"no-index": ((3, 5), 1, 0), "no-rows": ((0, 5), 1, 3), "empty": ((3, 0), 1, 0)}
        geometries_by_rank = {f"rank={len(shape)}": (shape, len(shape) // 2, 2) for shape in RANKS[1:]}
        sized: dict[str, tuple[Shape, int, int]] = {**geometries, **geometries_by_rank}
        sized |= {f"indices={n}": ((n + 2,), 0, n) for n in lengths(0, 3)}
        sized |= {f"inner={n}": ((3, n), 0, 2) for n in lengths(1, 3)}
        sized |= {f"outer={n}": ((n, 3), 1, 2) for n in lengths(2, 3)}
        for label, (shape, dim, count) in sized.items():
            yield self.call(label, dim, *self.operands(draw, fill, shape, dim, count))

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x, index, source = self.operands(draw, self.tame(draw, dtype), (3, 7, 37), 1, 3)
        index = index.as_batch() if self.kind == "elements" else index
        yield self.call("rows", 1, x.as_batch(), index, source.as_batch())

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x, index, source = self.operands(draw, varied(draw, dtype), (3, 5), 1, 4)
        yield self.call("float-index", 1, x, array(index.data, torch.float32), source)
        if self.kind != "flat":
            yield self.call("dim=2", 2, x, index, source)

    def bounds(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for dim in (0, 1)[: 1 if self.kind == "flat" else None]:
            x, index, source = self.operands(draw, varied(draw, dtype), (5, 37), dim, 4)
            size = x.size if self.kind == "flat" else x.shape[dim]
            wrongs = {"past-the-end": size, "before-the-start": -size - 1}
            for name, wrong in (wrongs if self.negative else wrongs | {"negative": -1}).items():
                yield self.call(
                    f"dim={dim}/{name}", dim, x, index.with_values(_ending_in(index.data, wrong)), source
                )


def _ending_in(values: Data, last: int) -> Data:
    return np.append(values.ravel()[:-1], last).reshape(values.shape)


def _reading(x: Array, dim: int, index: Array, source: Array) -> Sequence[Any]:
    return x, dim, index


def _writing(*extra: Any) -> Callable[..., Sequence[Any]]:
    return lambda *operands: (*operands, *extra)


def _subscript(x: Array, dim: int, index: Array, source: Array) -> Sequence[Any]:
    return x, (*[slice(None)] * (dim + x.ndim if dim < 0 else dim), index)


def _filling(x: Array, dim: int, index: Array, source: Array) -> Sequence[Any]:
    value = source.data.flat[0].item() if source.size else 1
    return x, dim, index, value if abs(value) < 2**15 else 1


Along(_reading, "slices", int32=True).register("index_select")
Along(_reading, "elements").register("gather")
Along(_subscript, "slices", negative=True, int32=True).register("__getitem__")
Along(lambda x, dim, index, _: (x, index, dim), "elements", checks_bounds=False).register("take_along_dim")
Along(lambda x, dim, index, _: (x, index), "flat", negative=True).register("take")
Along(_writing(), "slices", "any").register("index_copy")
Along(_filling, "slices", negative=True).register("index_fill")
Along(_writing(), "slices", "sum", {"alpha": {"alpha": 2}}, int32=True).register("index_add")
Along(_writing(), "elements", "any").register("scatter")
Along(_writing(), "elements", "sum").register("scatter_add")
Along(lambda x, dim, index, source: (x, index, source), "flat", "any", negative=True).register("put")

_CLASHES: dict[str, Literal["sum", "prod", "extreme"]] = {
    "sum": "sum", "mean": "sum", "prod": "prod", "amax": "extreme", "amin": "extreme",
}  # fmt: skip
_WITHOUT_SELF = {"without-self": {"include_self": False}}
for _how, _clash in _CLASHES.items():
    Along(_writing(_how), "elements", _clash, _WITHOUT_SELF).register(f"scatter_reduce.{_how}")
    if _how != "sum":
        Along(_writing(_how), "slices", _clash, _WITHOUT_SELF, int32=True).register(f"index_reduce.{_how}")


@calls("arguments", "gather", "scatter", "scatter_add", "scatter_reduce")
def smaller_index(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """The index may be smaller than the tensor and the source in every dimension, or the same in each row."""
    how = op.full_name.partition(".")[2]
    fill = Along(_reading, "elements", _CLASHES.get(how, "sum")).tame(draw, dtype)
    rows = np.array([draw.permutation(11).data[:7] for _ in range(5)])
    for label, places in (("smaller", rows[:3]), ("one-row", rows[:1])):
        rest = () if op.name == "gather" else (fill((6, 9)), *filter(None, [how]))
        yield Call(label, fill((5, 11)), 1, array(places, torch.int64), *rest)
    if op.name != "gather":
        yield Call(
            "same-shape", fill((5, 11)), 1, array(rows[:3], torch.int64), fill((3, 7)), *filter(None, [how])
        )
    # A GPU and the CPU both have a faster kernel for an index that is expanded along the rows.
    if op.name != "scatter":
        column = np.broadcast_to(draw.indices((23, 1), 7).data, (23, 37))
        index = array(column, torch.int64).laid_out(explicit((1, 0)))
        rest = () if op.name == "gather" else (fill((23, 37)), *filter(None, [how]))
        yield Call("expanded", fill((7, 37)), 0, index, *rest)


def _with_matching_source(call: Call) -> Call | None:
    """PyTorch documents a backward only for a source of the index's shape."""
    index, source = call.args[2:4]
    return None if isinstance(source, Array) and source.shape != index.shape else call


old_describe("scatter", "scatter_add", "scatter_reduce", differentiated=_with_matching_source)


@calls("typical", "scatter")
def scatter_forms(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x, index = draw.ordinary((5, 11), dtype), draw.indices((5, 7), 11)
    number = draw.ordinary((), dtype, 1, 3).data.item()
    yield Call("number", x, 1, index, number)
    for how in ("add", "multiply") if dtype != torch.complex32 else ():
        yield Call(f"number/{how}", x, 1, index, number, reduce=how)
        yield Call(how, x, 1, index, draw.ordinary((5, 7), dtype, -2, 2), reduce=how)


@calls("arguments", "index_fill")
def fill_with_tensor(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("tensor", varied(draw, dtype)((5, 11)), 1, draw.indices(4, 11), draw.ordinary((), dtype))


@calls("arguments", "put")
def put_accumulating(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x, source = draw.ordinary((5, 7), dtype), draw.ordinary((3, 19), dtype)
    yield Call("accumulate", x, draw.integers((3, 19), torch.int64, -35, 34), source, True)


@calls("arguments", "take_along_dim")
def take_broadcast(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = varied(draw, dtype)((5, 11))
    yield Call("flat", x, draw.indices((3, 7), 55))
    yield Call("broadcast", x, draw.indices((1, 7), 11), 1)
