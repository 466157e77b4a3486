"""Steps that only move values: views, copies, constants, and calls that change nothing."""

import torch

from torchstone.core import dtypes
from torchstone.support.compile.programs.builder import Builder, Var, require

_INTEGER_OF_WIDTH = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_SLICES = ("1:", ":-1", "::2", "1::2", "1:-1", "-2:", "-99999:", ":99999", ":1", "2::3")


def key(dim: int, text: str) -> str:
    """A subscript for one dimension."""
    return ":, " * dim + text


def view(b: Builder, x: Var) -> Var:
    rank = x.ndim
    if not rank:
        return b.move(*b.one_of([("view", f"{x}.view(1)"), ("expand", f"{x}.expand(2, 3)")]))
    dim, other = b.dim(x.shape), b.dim(x.shape)
    spelled, size, order = b.spelled(dim, rank), x.size(dim), b.shuffled(rank)
    options = [
        *[("transpose", f"{x}.transpose({spelled}, {other if other != dim else dim - 1})")] * 3 * (rank > 1),
        *[("permute", f"{x}.permute({order})")] * 2 * (rank > 2),
        *[("__getitem__", f"{x}[{key(dim, b.one_of(_SLICES))}]")] * 4,
        ("__getitem__", f"{x}[{key(dim, b.one_of([f': {size} // 2', f'{size} // 2 :', f'{size} % 3 :']))}]"),
        *[("select", f"{x}.select({spelled}, {b.one_of((0, -1, 1))})")] * 2,
        ("narrow", f"{x}.narrow({spelled}, 1, {size} - 1)"),
        ("unsqueeze", f"{x}.unsqueeze({spelled})"),
        ("squeeze", f"{x}.squeeze({b.one_of(('', spelled))})"),
        ("expand", f"{x}.expand(2, *{x}.shape)"),
        ("view", f"{x}.view(-1)"),
        ("view", f"{x}.view(-1, {x.size(0)})"),
        *[("reshape", f"{x}.reshape({b.one_of(('-1', f'-1, {size}', f'{size}, -1', f'{size}, 1, -1'))})")]
        * 3,
        ("flatten", f"{x}.flatten({min(dim, other)}, {max(dim, other)})"),
        *[("diagonal", f"{x}.diagonal({b.one_of((0, 1, -1))}, {dim}, {(dim + 1) % rank})")] * (rank > 1),
        ("unfold", f"{x}.unfold({spelled}, 2, {b.one_of((1, 2, 3))})"),
        ("as_strided", f"{x}.as_strided(({size} // 2,), ({b.one_of((1, 2))},))"),
        ("as_strided", f"{x}.as_strided((2, 2), ({b.one_of(('1, 2', '2, 1', '3, 1'))}))"),
        ("chunk", f"{x}.chunk(2, {spelled})"),
        ("split", f"{x}.split([1, {size} - 1], {spelled})"),
        ("detach", f"{x}.detach()"),
    ]
    name, text = b.one_of(options)
    require(name != "as_strided" or x.tensor.is_contiguous() or not b.interpreter.is_given(x.text))
    require(name != "detach" or not b.differentiable)
    return b.one_of(b.moves(name, text))


def dtype_view(b: Builder, x: Var) -> Var:
    require(not b.differentiable and x.dtype in dtypes.COMMON and x.dtype != torch.bool)
    if x.dtype.is_complex:
        return b.move(*b.one_of([("view_as_real", f"torch.view_as_real({x})"), ("imag", f"{x}.imag")]))
    width = x.dtype.itemsize
    others = [_INTEGER_OF_WIDTH.get(n) for n in (width, width // 2, width // 2, width * 2)]
    others += [y for y in (*dtypes.FLOATS, torch.uint8) if y.itemsize == width]
    return b.move("view", f"{x}.view({b.one_of([y for y in others if y and y != x.dtype])})")


def rearranged(b: Builder, x: Var) -> Var:
    """A copy of the same shape."""
    dim = b.spelled(b.dim(x.shape, 2), x.ndim)
    options = [
        ("flip", f"{x}.flip({dim})"),
        ("roll", f"{x}.roll({b.one_of((1, -1, 2, -5))}, {dim})"),
        ("roll", f"{x}.roll({b.one_of((1, -3))})"),
        ("index_select", ""),
        *[("tril", f"{x}.tril({b.one_of((0, -1))})"), ("triu", f"{x}.triu(1)")] * (x.ndim > 1),
    ]
    name, text = b.one_of(options)
    return b.move(name, text or f"{x}.index_select({dim}, {b.permutation(x.shape[dim])})")


def joined(b: Builder, x: Var) -> Var:
    dim = b.dim(x.shape)
    shape = [b.one_of((size, size, 1, 3, 0)) if n == dim else size for n, size in enumerate(x.shape)]
    is_stack = b.chance(0.25)
    other = x if b.chance(0.3) else b.fresh(x.shape if is_stack else shape, x.dtype)
    parts = ", ".join(map(str, b.one_of([(x, other), (other, x), (other, x, other)])))
    name = "stack" if is_stack else "cat"
    return b.move(name, f"torch.{name}([{parts}], {b.spelled(dim, x.ndim)})")


def padded(b: Builder, x: Var) -> Var:
    amounts = [b.one_of((0, 1, 1, 2, -1)) for _ in range(2 * min(x.ndim, b.one_of((1, 2))))]
    how = b.one_of(("", "", ", value=1", ", value=3", ", 'reflect'", ", 'replicate'", ", 'circular'"))
    return b.move("nn.functional.pad", f"torch.nn.functional.pad({x}, {amounts}{how})")


def gathered(b: Builder, x: Var) -> Var:
    dim = b.dim(x.shape, 1)
    size, kind = x.shape[dim], b.one_of(("index_select", "gather", "__getitem__", "constant", "range"))
    if kind == "gather":
        return b.move(kind, f"{x}.gather({dim}, {b.indices(x.shape, size)})")
    if kind == "constant":
        return b.move("__getitem__", f"{x}[{key(dim, b.one_of(('[0]', '[-1, 0]', '[0, 0, -1]')))}]")
    if kind == "range":
        steps = f"torch.arange({x.size(dim)}, device=device)"
        formula = b.one_of(("{} // 2", "-1 - {}", "({} - 2) % {}", "({} * 3 + 1) % {}", "({} - 1).clamp(0)"))
        return b.move("__getitem__", f"{x}[{key(dim, formula.format(steps, x.size(dim)))}]")
    if kind == "index_select":
        return b.move(kind, f"{x}.index_select({dim}, {b.indices((5,), size)})")
    negative = b.draw.integers(b.one_of(((5,), (2, 3), ())), torch.int64, -size, size - 1)
    return b.move(kind, f"{x}[{key(dim, str(b.holding(negative.data, torch.int64)))}]")


def masked(b: Builder, x: Var) -> Var:
    """The result's size depends on data."""
    require(x.ndim and not b.differentiable)
    return b.move("masked_select", f"{x}[{b.fresh(x.shape[: b.one_of((1, x.ndim))], torch.bool)}]")


def repeated(b: Builder, x: Var) -> Var:
    dim = b.dim(x.shape)
    counts = [2 if n == dim else 1 for n in range(x.ndim)]
    return b.move(
        *b.one_of(
            [("repeat", f"{x}.repeat({counts})"), ("repeat_interleave", f"{x}.repeat_interleave(2, {dim})")]
        )
    )


def scattered(b: Builder, x: Var) -> Var:
    """A copy in which a part is replaced."""
    dim = b.dim(x.shape, 1)
    if b.chance(0.4):
        source = b.fresh(x.tensor.select(dim, 0).shape, x.dtype)
        return b.move("select_scatter", f"{x}.select_scatter({source}, {dim}, {b.one_of((0, -1))})")
    start, end, step = b.one_of((None, 1, -2)), b.one_of((None, None, -1, 99999)), b.one_of((1, 1, 2))
    source = b.fresh(x.tensor[(slice(None),) * dim + (slice(start, end, step),)].shape, x.dtype)
    return b.move("slice_scatter", f"{x}.slice_scatter({source}, {dim}, {start}, {end}, {step})")


def chosen(b: Builder, x: Var) -> Var:
    if x.dtype == torch.bool and b.chance(0.7):
        mask, x = x, b.fresh(x.shape, torch.float32)
    else:
        mask = b.fresh(x.shape[b.below(x.ndim + 1) :] if b.chance(0.4) else x.shape, torch.bool)
    is_float = x.dtype.is_floating_point and not b.differentiable
    value = b.one_of(("0", "1", *(("-inf", "nan") if is_float else ())))
    if b.chance(0.4):
        return b.move("masked_fill", f"{x}.masked_fill({mask}, {value})")
    other = value if b.chance(0.5) and x.dtype != torch.bool else b.fresh(x.shape[1:], x.dtype)
    return b.move("where", f"torch.where({mask}, {b.one_of((f'{x}, {other}', f'{other}, {x}'))})")


def unchanged(b: Builder, x: Var) -> Var:
    """The same values, as a copy or as the tensor itself. Compilers remove such calls."""
    zeros, ones = [0, 0] * min(x.ndim, 2), [1] * x.ndim
    is_float = x.dtype.is_floating_point
    formats = {4: "torch.channels_last", 5: "torch.channels_last_3d"}
    options = [
        *[("clone", f"{x}.clone()")] * 3,
        ("clone", f"{x}.clone(memory_format={formats.get(x.ndim, 'torch.contiguous_format')})"),
        *[("contiguous", f"{x}.contiguous()")] * 2,
        ("to", f"{x}.to({x.dtype}{b.one_of(('', ', copy=True'))})"),
        ("view_as", f"{x}.view_as({x})"),
        ("expand", f"{x}.expand({x}.shape)"),
        ("repeat", f"{x}.repeat({ones})"),
        *[("cat", f"torch.cat([{x}])"), ("__getitem__", f"{x}[:]"), ("roll", f"{x}.roll(0, 0)")]
        * bool(x.ndim),
        *[("nn.functional.pad", f"torch.nn.functional.pad({x}, {zeros})")] * bool(x.ndim),
        *[("nn.functional.dropout", f"torch.nn.functional.dropout({x}, 0.5, training=False)")] * is_float,
    ]
    if x.dtype != torch.bool:
        neutral = [("mul", "* 1"), ("add", "+ 0"), ("sub", "- 0"), ("pow", "** 1")]
        neutral += [("div", "/ 1"), ("mul", "* 1.0")] if is_float else [("floor_divide", "// 1")]
        options += [(name, f"{x} {text}") for name, text in neutral]
        options += [("add", f"{x} + torch.zeros_like({x})"), ("mul", f"torch.ones_like({x}) * {x}")]
    return b.move(*b.one_of(options))


def constant(b: Builder, shape: tuple[int, ...], dtype: torch.dtype, like: Var | None = None) -> Var:
    """A tensor that is made inside the graph, of neutral and special values too."""
    require(dtype in dtypes.COMMON)
    values = ["0", "1", "1", "2", "3"] + ["-1"] * dtype.is_signed
    if dtype.is_floating_point:
        values += ["0.5", "-2.5"] + ["inf", "-inf"] * (not b.differentiable)
    if shape and shape[-1] < 100 and dtype != torch.bool:
        values += [str(shape[-1])] * 2  # which is symbolic where that size is
    value, where = b.one_of(values), f"dtype={dtype}, device=device"
    options = [
        ("zeros", f"torch.zeros({shape}, {where})"),
        ("ones", f"torch.ones({shape}, {where})"),
        *[("full", f"torch.full({shape}, {value}, {where})")] * 2,
        ("tensor", f"torch.tensor({value}, {where}){f'.expand({shape})' * bool(shape)}"),
    ]
    if like:
        options += [("full_like", f"torch.full_like({like}, {value}, dtype={dtype})")] * 2
    if shape and dtype != torch.bool and not dtype.is_complex:
        steps = f"(torch.arange({shape[-1]}, device=device) % 7).to({dtype})"
        options += [("arange", steps + f".expand({shape})" * (len(shape) > 1))] * 2
        options += [("arange", f"torch.arange({shape[-1]}, {where})")] * (len(shape) == 1 and shape[0] < 100)
    if len(shape) == 2 and dtype != torch.bool:
        options.append(("eye", f"torch.eye({shape[0]}, {shape[1]}, {where})"))
    return b.move(*b.one_of(options))


def custom(b: Builder, x: Var) -> Var:
    require(not b.differentiable and x.ndim)
    return b.move("custom operator", f"torch.ops.torchstone.rotated({x})")


def shuffled(b: Builder, x: Var) -> Var:
    """The first rows in a random order, and sorted again."""
    require(
        x.ndim and x.shape[0] > 1 and x.dtype in (*dtypes.FLOATS, *dtypes.SIGNED) and not b.differentiable
    )
    require(b.interpreter.error(x.text) is None and not x.tensor.isnan().any())
    order = f"torch.randperm({x.size(0)}{b.one_of(('', ' - 1'))}, device=device)"
    taken = b.one_of((f"{x}[{order}]", f"{x}.index_select(0, {order})", f"{x}.take({order})"))
    return b.move("randperm", f"{taken}.sort(0).values")
