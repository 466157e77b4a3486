"""Steps that write to a tensor, whose earlier and later readers a compiler must keep in order."""

import torch

from torchstone.core import dtypes
from torchstone.support.compile.programs import consumers, movements
from torchstone.support.compile.programs.builder import Builder, Var, require
from torchstone.support.compile.programs.movements import key


def _source(b: Builder, x: Var) -> Var:
    """Values of the same shape and dtype: new ones, an earlier result, or its own in another order."""
    kind = b.below(3)
    alike = [y for y in b.variables if (y.shape, y.dtype) == (x.shape, x.dtype) and y.text != x.text]
    if kind == 0 and alike:
        return alike[-1] if b.chance(0.5) else b.one_of(alike)
    return movements.rearranged(b, x) if kind == 1 else b.fresh(x.shape, x.dtype)


def _arithmetic(b: Builder, x: Var) -> Var:
    if x.dtype == torch.bool:
        return b.in_place("logical_not", x)
    if b.chance(0.6):
        return b.in_place(b.one_of(("add", "add", "mul", "sub")), x, b.one_of((1, 2, 3, 5)))
    if b.chance(0.6):
        return b.in_place(b.one_of(("add", "mul")), x, _source(b, x))
    return b.in_place(b.one_of(("neg", "abs", "sigmoid" if x.dtype.is_floating_point else "neg")), x)


def _whole(b: Builder, x: Var) -> Var:
    kind = b.below(4)
    if kind < 2:
        return b.move("copy_", f"{x}.copy_({_source(b, x)})", x)
    return b.move(*b.one_of([("zero_", f"{x}.zero_()"), ("fill_", f"{x}.fill_(7)")]), x)


def _part(b: Builder, x: Var) -> Var:
    dim = b.dim(x.shape, 2)
    to, of = b.one_of((("1:", ":-1"), (":-1", "1:"), ("0", "-1"), (":1", "-1:"), ("1::2", ":-1:2")))
    if b.chance(0.5):
        return b.assign(x, key(dim, to), 7)
    of_itself = b.chance(0.6)
    part = f"{x if of_itself else _source(b, x)}[{key(dim, of)}]"
    is_numeric = x.dtype != torch.bool and b.interpreter.error(x.text) is None
    return b.assign(
        x, key(dim, to), part + b.one_of((".clone()", " * 1" if is_numeric else ".clone()")) * of_itself
    )


def _indexed(b: Builder, x: Var) -> Var:
    dim = b.dim(x.shape, 2)
    kind = b.one_of(("put", "put", "mask", "index_copy", "index_add", "scatter", "scatter_add", "index_fill"))
    if kind == "mask":
        return b.assign(x, str(b.fresh(x.shape, torch.bool)), 1)
    if kind == "index_fill":
        return b.move("index_fill_", f"{x}.index_fill_({dim}, {b.indices((2,), x.shape[dim])}, 1)", x)
    source = _source(b, x)
    if kind == "put":
        return b.assign(x, key(dim, str(b.permutation(x.shape[dim]))), source)
    if kind == "index_copy":
        return b.move("index_copy_", f"{x}.index_copy_({dim}, {b.permutation(x.shape[dim])}, {source})", x)
    if kind == "index_add":
        return b.in_place(kind, x, dim, b.indices((x.shape[dim],), x.shape[dim]), source)
    if kind == "scatter_add":
        return b.in_place(kind, x, dim, b.indices(x.shape, x.shape[dim]), source)
    order = b.draw.ordinary(x.shape, torch.float64).data.argsort(dim, kind="stable")
    return b.move("scatter_", f"{x}.scatter_({dim}, {b.holding(order, torch.int64)}, {source})", x)


def _opaque(b: Builder, x: Var) -> Var:
    require(not b.differentiable and x.ndim and x.dtype in dtypes.COMMON)
    name, prefix, kind = "custom operator", "torch.ops.torchstone", b.below(3)
    if kind == 0:
        return b.move(name, f"{prefix}.rotate_({x})", x)
    other = _source(b, x)
    if kind == 1:
        return b.move(name, f"{prefix}.store({other}, [{x}])", x)
    return b.move(name, f"{prefix}.exchange({x}, {other})", x, other)


def _into(b: Builder, x: Var) -> Var:
    """A function of the tensor is stored in it again."""
    result = consumers.consume(b, x)
    require((result.shape, result.dtype) == (x.shape, x.dtype))
    return b.move("copy_", f"{x}.copy_({result})", x)


def _geometry(b: Builder, x: Var) -> Var:
    require(not b.interpreter.is_given(x.text) and x.ndim)
    name, text = b.one_of([("transpose_", f"{x}.transpose_(0, -1)"), ("unsqueeze_", f"{x}.unsqueeze_(0)")])
    return b.move(name, text, x)


_WEIGHTS = {_arithmetic: 10, _whole: 5, _part: 5, _indexed: 5, _opaque: 3, _into: 1, _geometry: 1}


def write(b: Builder, x: Var) -> Var:
    """Directly, or through a view."""
    require(x.tensor.numel() and x.dtype in dtypes.COMMON and not b.interpreter.is_frozen(x.text))
    if b.chance(0.25):
        x = movements.dtype_view(b, x) if b.chance(0.15) else movements.view(b, x)
    return b.weighted(_WEIGHTS)(b, x)
