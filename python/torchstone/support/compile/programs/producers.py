"""Steps that make an operand inside the graph, so that a compiler may fuse them with its operator.

Most work backwards: they choose inputs from which the step gives exactly the values that the space drew.
So indices stay in range, and a matrix stays positive definite.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from torchstone.core import dtypes
from torchstone.core.arrays import Array
from torchstone.core.dtypes import Data
from torchstone.explain import source
from torchstone.support.compile.programs import consumers, movements
from torchstone.support.compile.programs.builder import Builder, Var, require
from torchstone.support.compile.programs.movements import key

#: Gives a tensor with these values, by default of the operand's dtype.
Source = Callable[..., Var]
_MOST_LITERALS = 48
_TRIES = 6
_HOLDERS = (
    torch.float32, torch.float64, torch.float16, torch.bfloat16,
    torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool,
)  # fmt: skip


def _permuted(b: Builder, x: Array, of: Source) -> Var:
    require(x.ndim > 1)
    if b.chance(0.6):
        first, second = b.shuffled(x.ndim)[:2]
        return b.move("transpose", f"{of(x.data.swapaxes(first, second))}.transpose({first}, {second})")
    order = b.shuffled(x.ndim)
    return b.move("permute", f"{of(x.data.transpose(np.argsort(order)))}.permute({order})")


def _sliced(b: Builder, x: Array, of: Source) -> Var:
    """What lies around it is its own values, which are valid wherever a compiler may look by mistake."""
    other, kind = np.roll(x.data, 1), b.below(5) if x.ndim else 0
    if kind == 0:
        dim = b.below(x.ndim + 1)
        whole = of(np.stack([other, x.data], dim))
        if b.chance(0.5):
            return b.moves("unbind", f"{whole}.unbind({dim})")[1]
        return b.move("select", f"{whole}.select({dim}, {b.one_of((1, -1))})")
    dim = b.dim(x.shape, 1)
    if kind == 1:
        return b.moves("chunk", f"{of(np.concatenate([other, x.data], dim))}.chunk(2, {dim})")[1]
    if kind == 2:
        mixed = np.stack([other, x.data], dim + 1).reshape(*x.shape[:dim], -1, *x.shape[dim + 1 :])
        return b.move("__getitem__", f"{of(mixed)}[{key(dim, '1::2')}]")
    edge = other.take([0], dim)
    parts, text = ([edge, x.data], "1:") if kind == 3 else ([x.data, edge], ":-1")
    return b.move("__getitem__", f"{of(np.concatenate(parts, dim))}[{key(dim, text)}]")


def _reshaped(b: Builder, x: Array, of: Source) -> Var:
    require(x.size)
    shape = b.one_of([(-1,), x.shape[::-1], (1, *x.shape), (-1, *x.shape[-1:]), (*x.shape[:1], -1)])
    name = b.one_of(("view", "reshape"))
    return b.move(name, f"{of(x.data.reshape(shape))}.{name}({x.shape})")


def _reordered(b: Builder, x: Array, of: Source) -> Var:
    dim, kind = b.dim(x.shape, 2), b.below(3)
    if kind == 0:
        return b.move("flip", f"{of(np.flip(x.data, dim))}.flip({dim})")
    if kind == 1:
        return b.move("roll", f"{of(np.roll(x.data, -1, dim))}.roll(1, {dim})")
    order = b.permutation(x.shape[dim])
    shuffled = of(x.data.take(np.argsort(order.data), dim))
    return b.move("__getitem__", f"{shuffled}[{key(dim, order.text)}]")


def _joined(b: Builder, x: Array, of: Source) -> Var:
    dim = b.dim(x.shape, 1)
    first, second = np.split(x.data, [b.one_of((0, 1, 1, x.shape[dim] // 2))], dim)
    parts = b.holding(first, x.dtype, is_free=x.broadcastable), of(second)
    return b.move("cat", f"torch.cat([{parts[0]}, {parts[1]}], {b.spelled(dim, x.ndim)})")


def _chosen(b: Builder, x: Array, of: Source) -> Var:
    mask, other = b.holding(b.draw.mask(x.shape).data, torch.bool), np.roll(x.data, 1)
    second = b.holding(np.where(mask.data, other, x.data), x.dtype, is_free=x.broadcastable)
    return b.move("where", f"torch.where({mask}, {of(np.where(mask.data, x.data, other))}, {second})")


def _cast(b: Builder, x: Array, of: Source) -> Var:
    require(not b.differentiable and not x.dtype.is_complex)

    def holds(dtype: torch.dtype) -> bool:
        return dtype != x.dtype and np.array_equal(dtypes.convert(x.data, dtype), x.data)

    return b.call("to", of(x.data, b.one_of([dtype for dtype in _HOLDERS if holds(dtype)])), x.dtype)


def _reinterpreted(b: Builder, x: Array, of: Source) -> Var:
    require(not b.differentiable and x.ndim and x.size and x.dtype in (*dtypes.SIGNED, *dtypes.FLOATS))
    widths = [y for y in dtypes.SIGNED if y != x.dtype and x.shape[-1] * x.dtype.itemsize % y.itemsize == 0]
    other = b.one_of(widths)
    return b.move("view", f"{of(x.bits.view(f'i{other.itemsize}'), other, is_free=False)}.view({x.dtype})")


def _arithmetic(b: Builder, x: Array, of: Source) -> Var:
    """Narrow integers wrap around on the way."""
    if x.dtype == torch.bool:
        return b.call("gt", of(np.where(x.data, 2, -1), b.one_of((torch.float32, torch.int64))), 0)
    require(x.dtype in dtypes.COMMON)
    kind, is_float = b.below(5), dtypes.is_inexact(x.dtype)
    data: Data = x.data if is_float else x.data.astype(np.int64)
    if kind == 0:
        return b.call("neg", of(-data))
    if kind == 1 and is_float:
        return b.call("mul", of(data / 2), 2)
    if kind <= 2:
        amount = b.one_of((1, 3) if is_float else (1, 100))
        return b.call("add", of(data - amount), amount)
    other = b.fresh(x.shape[b.one_of((0, 0, 1)) :], x.dtype)
    if kind == 3:
        return b.call("sub", of(data + other.data), other)
    return b.call("add", other, of(data - other.data))


def _mutated(b: Builder, x: Array, of: Source) -> Var:
    """It was just written, as a whole or at one index."""
    require(x.dtype in dtypes.COMMON and x.dtype != torch.bool)
    if b.chance(0.6) or not x.ndim:
        data, amount = x.data if dtypes.is_inexact(x.dtype) else x.data.astype(np.int64), b.one_of((1, 3))
        return b.in_place("add", of(data - amount), amount)
    dim, index, before = b.dim(x.shape, 1), b.one_of((0, -1)), x.data.copy()
    before.swapaxes(0, dim)[index] = np.roll(x.data, 1).swapaxes(0, dim)[index]
    return b.assign(of(before), key(dim, str(index)), b.holding(x.data.take(index, dim), x.dtype))


def _reduced(b: Builder, x: Array, of: Source) -> Var:
    require(x.dtype in (*dtypes.FLOATS, torch.int64) and x.size)
    dim, kind = b.below(x.ndim + 1), b.below(3)
    if kind == 0 and x.ndim and x.dtype.is_floating_point and x.shape[-1] <= 128:
        order = b.draw.permutation(x.shape[-1]).data
        return b.call("matmul", of(x.data[..., order]), b.holding(np.eye(len(order))[order], x.dtype))
    if kind == 1:
        return b.call("amax", of(np.stack([x.data - 1, x.data], dim)), dim)
    return b.call("sum", of(np.stack([x.data - 1, np.ones_like(x.data)], dim)), dim)


def _unchanged(b: Builder, x: Array, of: Source) -> Var:
    return movements.unchanged(b, of(x.data))


def _literal(b: Builder, x: Array, of: Source) -> Var:
    require(0 < x.size <= _MOST_LITERALS and x.dtype in dtypes.COMMON)
    return b.move(
        "tensor", f"torch.tensor({source.Names().of(x.data.tolist())}, dtype={x.dtype}, device=device)"
    )


def _filled(b: Builder, x: Array, of: Source) -> Var:
    """A buffer that was written in place."""
    values = of(x.data)
    if b.chance(0.5):
        return b.move("empty_like", f"torch.empty_like({values}).copy_({values})")
    buffer = b.move("zeros", f"torch.zeros({x.shape}, dtype={x.dtype}, device=device)")
    return b.assign(buffer, "...", values)


def _repeated(b: Builder, x: Array, of: Source) -> Var:
    dim = b.one_of([n for n, size in enumerate(x.shape) if size and size % 2 == 0])
    half = of(x.data.take(range(x.shape[dim] // 2), dim))
    if b.chance(0.5):
        return b.move("repeat_interleave", f"{half}.repeat_interleave(2, {dim})")
    return b.move("repeat", f"{half}.repeat({[2 if n == dim else 1 for n in range(x.ndim)]})")


def _compacted(b: Builder, x: Array, of: Source) -> Var:
    return b.move("contiguous", f"{_permuted(b, x, of)}.contiguous()")


def _constant(b: Builder, x: Array, of: Source) -> Var:
    return movements.constant(b, x.shape, x.dtype)


def _expanded(b: Builder, x: Array, of: Source) -> Var:
    dim = b.dim(x.shape, 2)
    return b.move("expand", f"{of(x.data.take([0], dim))}.expand({x.shape})")


def _padded(b: Builder, x: Array, of: Source) -> Var:
    require(x.ndim and x.shape[-1] > 2)
    value = b.one_of(("", ", value=1"))
    return b.move("nn.functional.pad", f"torch.nn.functional.pad({of(x.data[..., 1:-1])}, [1, 1]{value})")


def _forwards(b: Builder, x: Array, of: Source) -> Var:
    steps = (consumers.with_number, consumers.unary, consumers.with_tensor, consumers.along_a_dimension)
    return b.one_of((*steps, movements.chosen, movements.rearranged, movements.scattered))(b, of(x.data))


_SAME_VALUES = {
    _permuted: 10, _sliced: 8, _reshaped: 6, _reordered: 4, _joined: 4, _chosen: 2, _cast: 5,
    _reinterpreted: 3, _arithmetic: 14, _reduced: 3, _unchanged: 6, _literal: 4, _filled: 2, _mutated: 7,
    _compacted: 4,
}  # fmt: skip
#: For an operand whose values the operator leaves free.
_OTHER_VALUES = {_constant: 12, _expanded: 4, _padded: 2, _repeated: 4, _forwards: 8}


#: A buffer that is read through a view, and a view that is computed on, are where indexing goes wrong.
_VIEWS = {_permuted: 9, _sliced: 6, _reshaped: 5}
_COMPUTED = {_arithmetic: 7, _mutated: 7, _unchanged: 2, _joined: 2, _reordered: 2, _compacted: 1, _cast: 1}


def stands_for(b: Builder, made: Var, x: Array) -> bool:
    """Whether it has these values; or others that are as valid, where they are free."""
    if (made.shape, made.dtype) != (x.shape, x.dtype) or b.interpreter.error(made.text) is not None:
        return False
    if np.array_equal(data := made.data, x.data, equal_nan=dtypes.is_inexact(x.dtype)):
        return True
    if not x.broadcastable or x.dtype.is_complex or not np.isfinite(data).all():
        return False
    low, high = x.data.min(), x.data.max()
    return bool(low <= data.min() <= data.max() <= high or (x.dtype.is_floating_point and low < 0 < high))


def produce(b: Builder, x: Array) -> Var:
    """A tensor that stands for this operand, from a chain of up to three producers."""
    free = _SAME_VALUES | _OTHER_VALUES if x.broadcastable else _SAME_VALUES
    chains = [[free]] * 7 + [[free, _SAME_VALUES]] * 3
    chains += [[_VIEWS, _COMPUTED]] * 5 + [[_COMPUTED, _VIEWS]] * 2
    chains += [[free, _VIEWS, _COMPUTED], [free, _VIEWS, _VIEWS], [_VIEWS, _COMPUTED, _VIEWS]]
    return _chain(b, x, b.one_of(chains))


def _chain(b: Builder, x: Array, chain: Sequence[Mapping[Any, int]]) -> Var:
    """The first of `chain` has the producers to choose from for the last step."""

    def of(values: Data, dtype: torch.dtype = x.dtype, *, is_free: bool = x.broadcastable) -> Var:
        inner = Array(dtypes.convert(values, dtype), dtype)
        return _chain(b, inner, chain[1:]) if chain[1:] else b.holding(inner.data, dtype, is_free=is_free)

    for _ in range(_TRIES if x.size else 0):
        with b.tentatively():
            require(stands_for(b, made := b.weighted(chain[0])(b, x, of), x))
            return made
    return b.given(x)
