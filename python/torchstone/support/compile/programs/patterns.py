"""Sequences that compilers match and replace by one kernel. Each choice can make one slightly off."""

import math
from collections.abc import Callable

import torch

from torchstone.support.compile.programs import consumers, movements
from torchstone.support.compile.programs.builder import Builder, Var, require
from torchstone.support.compile.programs.movements import key

#: It gets the dtype, and a size that differs between the two calls of a dynamic program.
Pattern = Callable[[Builder, torch.dtype, int], Var]
#: By the name of each operator that they are about. A name that is given twice counts twice.
PATTERNS: dict[str, list[Pattern]] = {}

_DIV, _F = "div.no_rounding_mode", "nn.functional."


def about(names: str, *, floats: bool = False) -> Callable[[Pattern], Pattern]:
    def register(pattern: Pattern) -> Pattern:
        def in_its_dtypes(b: Builder, dtype: torch.dtype, n: int) -> Var:
            require(dtype.is_floating_point or not floats)
            return pattern(b, dtype, n)

        for name in names.replace("F.", _F).split():
            PATTERNS.setdefault(name, []).append(in_its_dtypes)
        return pattern

    return register


@about(
    "matmul matmul bmm softmax softmax masked_fill div mul F.dropout F.scaled_dot_product_attention",
    floats=True,
)
def attention(b: Builder, dtype: torch.dtype, n: int) -> Var:
    batch, width = b.one_of(((2, 3), (2, 3), (3,), (1, 2))), b.one_of((8, 8, n))
    keys = b.one_of((n, n, n + 2))
    is_split = len(batch) == 2 and b.chance(0.25)

    def operand(length: int) -> Var:
        if is_split:
            return b.move(
                "permute", f"{b.fresh((batch[0], length, batch[1], width), dtype)}.permute(0, 2, 1, 3)"
            )
        return b.fresh((*batch, length, width), dtype)

    q, k, v = operand(n), b.fresh((*batch, keys, width), dtype), b.fresh((*batch, keys, width), dtype)
    if keys != width or b.chance(0.7):
        k = b.move("transpose", f"{k}.transpose(-2, -1)")
    scores = b.call("bmm" if len(batch) == 1 and b.chance(0.5) else "matmul", q, k)
    scale = b.one_of((math.sqrt(width), math.sqrt(width), 4, 2.0, -2.0))
    if (how := b.below(6)) < 4:
        scores = b.call(_DIV, scores, scale) if how < 2 else b.call("mul", scores, 1 / scale)
    elif how == 4:
        scores = b.call("mul", scores, b.fresh(b.one_of(((), (keys,), (n, 1))), dtype))
    shape = b.one_of(((n, keys), (keys,), scores.shape, (batch[0], *[1] * len(batch), keys)))
    if (how := b.one_of((0, 0, 1, 2))) == 0:
        scores = b.call("add", scores, b.fresh(shape, b.one_of((dtype, dtype, dtype, torch.bool))))
    elif how == 1:
        scores = b.move(
            "masked_fill",
            f"{scores}.masked_fill({b.fresh(shape, torch.bool)}, {b.one_of(('-inf', -8192, 0))})",
        )
    weights = b.call("softmax", scores, b.one_of((-1, -1, -1, scores.ndim - 1, -2)))
    if b.chance(0.2):
        weights = b.move(_F + "dropout", f"torch.nn.functional.dropout({weights}, 0.5, training=False)")
    return b.call("matmul", weights, v)


@about("mm matmul addmm bmm add sub F.linear F.relu F.gelu", floats=True)
def product_and_bias(b: Builder, dtype: torch.dtype, n: int) -> Var:
    rows, inner, width = b.one_of((n, n, 1)), b.one_of((8, 5, 1)), b.one_of((n, 8, 1))
    name = b.one_of(("mm", "mm", "matmul", "bmm", _F + "linear", "addmm"))
    batch = (
        (b.one_of((1, 2)),) if name == "bmm" or (name != "mm" and name != "addmm" and b.chance(0.4)) else ()
    )

    def multiplied() -> Var:
        x = b.fresh((*batch, rows, inner), dtype)
        if name == _F + "linear":
            return b.call(name, x, b.fresh((width, inner), dtype))
        y = b.fresh((*batch[: name == "bmm"], inner, width), dtype)
        if name != "addmm":
            return b.call(name, x, y)
        scales = {key: b.one_of((0, 2, -1, 0.5)) for key in ("beta", "alpha") if b.chance(0.5)}
        return b.call(name, b.fresh(b.one_of(((width,), (rows, width), ())), dtype), x, y, **scales)

    y = multiplied()
    if name != "addmm":
        shape = b.one_of(((width,), (width,), y.shape, (rows, 1), (), (2, *y.shape), (n, n)))
        other = multiplied() if b.chance(0.25) else consumers.partner(b, y, shape)
        options = {"alpha": 2} if b.chance(0.25) else {}
        y = b.call(
            b.one_of(("add", "add", "add", "sub", "mul")), *b.one_of(((y, other), (other, y))), **options
        )
    return (
        b.call(b.one_of((_F + "relu", _F + "gelu", "neg", "tanh")), y)
        if name == "addmm" or b.chance(0.5)
        else y
    )


@about("split split_with_sizes chunk unbind cat stack __getitem__ narrow")
def split_and_joined(b: Builder, dtype: torch.dtype, n: int) -> Var:
    x, dim = b.fresh(b.one_of(((6, 6), (n, 6, 6), (6, n, 4))), dtype), b.one_of((0, 1, -1))
    size = x.size(dim)
    cuts = [
        ("split", f"{x}.split({b.one_of((2, 3, 4))}, {dim})"),
        ("chunk", f"{x}.chunk({b.one_of((2, 3))}, {dim})"),
    ]
    cuts += [
        ("split_with_sizes", f"{x}.split_with_sizes([1, {size} - 3, 2], {dim})"),
        ("unbind", f"{x}.unbind({dim})"),
    ]
    parts = b.moves(*b.one_of(cuts))
    if (how := b.below(6)) == 0:
        parts = [parts[n] for n in b.shuffled(len(parts))]
    elif how == 1:
        del parts[b.below(len(parts))]
    elif how == 2:
        parts[b.below(len(parts))] = b.one_of(parts) if b.chance(0.5) else b.fresh(parts[0].shape, dtype)
    elif how == 3 and dtype != torch.bool:
        parts[:3] = [b.call(b.one_of(("abs", "abs", "neg")), part) for part in parts[:3]]
    name = b.one_of(("cat", "cat", "stack"))
    return b.move(
        name, f"torch.{name}([{', '.join(map(str, parts))}], {dim if b.chance(0.7) else b.one_of((0, 1))})"
    )


@about("cat split split_with_sizes __getitem__")
def joined_and_split(b: Builder, dtype: torch.dtype, n: int) -> Var:
    dim, sizes = b.below(2), [b.one_of((2, 3, n)), b.one_of((2, 3))]
    types = dtype, b.one_of((dtype, dtype, dtype if b.differentiable else torch.int32))
    parts = [b.fresh((size, 4) if dim == 0 else (4, size), x) for size, x in zip(sizes, types, strict=True)]
    whole = b.move("cat", f"torch.cat([{parts[0]}, {parts[1]}], {dim})")
    if b.chance(0.5):
        return b.one_of(b.moves("split", f"{whole}.split({b.one_of((sizes, sizes[::-1]))}, {dim})"))
    part = b.move("__getitem__", f"{whole}[{key(dim, b.one_of((':2', ':-1', ':4', '1:3', f':{sizes[0]}')))}]")
    return b.move("cat", f"torch.cat([{whole}, {part}], {dim})") if b.chance(0.6) else part


@about(
    "F.conv2d F.conv_transpose2d F.batch_norm F.pad F.max_pool2d F.avg_pool2d F.hardtanh F.leaky_relu",
    floats=True,
)
def convolution(b: Builder, dtype: torch.dtype, n: int) -> Var:
    channels, kernel = b.one_of((1, 4, 4)), b.one_of((1, 3, 3))
    x = b.fresh((b.one_of((1, 2)), channels, n, b.one_of((n, 6))), dtype)
    x = movements.padded(b, x) if b.chance(0.3) else x
    name = _F + b.one_of(("conv2d", "conv2d", "conv2d", "conv_transpose2d", "max_pool2d", "avg_pool2d"))
    options = {"stride": b.one_of((1, 1, 2)), "padding": b.one_of((0, kernel // 2))}
    if "pool" in name:
        y = b.call(name, x, kernel, **options)
    else:
        groups = b.one_of((1, 1, channels))
        weight = b.fresh((channels, channels // groups, kernel, kernel), dtype)
        y = b.call(
            name, x, weight, b.fresh((channels,), dtype) if b.chance(0.5) else None, groups=groups, **options
        )
    if (how := b.below(4)) == 0:
        y = b.call(
            b.one_of(("add", "mul", "sub")),
            y,
            consumers.partner(b, y, b.one_of((y.shape, (channels, 1, 1), y.shape[-1:]))),
        )
    elif how == 1:  # batch norm in evaluation, as it is decomposed
        y = b.call(
            "mul", b.call("sub", y, b.fresh((channels, 1, 1), dtype)), b.fresh((channels, 1, 1), dtype)
        )
    activation, *args = b.one_of([("relu",), ("hardtanh", -1.0, 2.0), ("leaky_relu", 0.5), ("silu",)])
    return b.call(f"{_F}{activation}", y, *args)


@about("mean sum amax exp rsqrt sqrt sub div pow square softmax F.layer_norm F.rms_norm", floats=True)
def normalized(b: Builder, dtype: torch.dtype, n: int) -> Var:
    """Softmax, layer norm and RMS norm, written out."""
    size = b.one_of((n, n, 70))
    x = b.fresh(b.one_of(((size, size), (2, size, size), (3, size))), dtype)

    def reduced(name: str, y: Var) -> Var:
        return b.call(name, y, b.one_of((-1, -1, -1, -1, -2)), keepdim=b.chance(0.85))

    if b.chance(0.4):
        powers = b.call("exp", b.call("sub", x, reduced("amax", x)))
        return b.call(_DIV, powers, reduced("sum", powers))
    x = b.call("sub", x, reduced("mean", x)) if b.chance(0.5) else x
    squares = b.call("pow", x, b.one_of((2, 2, 2, 4))) if b.chance(0.6) else b.call("mul", x, x)
    spread = b.call("add", reduced(b.one_of(("mean", "mean", "sum")), squares), b.one_of((1e-5, 0.5)))
    return (
        b.call("mul", x, b.call("rsqrt", spread))
        if b.chance(0.5)
        else b.call(_DIV, x, b.call("sqrt", spread))
    )


@about("sigmoid erf tanh mul clamp F.gelu F.silu F.hardswish", floats=True)
def activation(b: Builder, dtype: torch.dtype, n: int) -> Var:
    """SiLU, GELU and hardswish, written out."""
    x = b.fresh((3, n), dtype)
    gated, kind = x if b.chance(0.75) else b.fresh((3, n), dtype), b.below(3)
    if kind == 0:
        return b.call("mul", gated, b.call("sigmoid", b.call("mul", x, 1.702) if b.chance(0.3) else x))
    if kind == 1:
        inner = b.call(
            b.one_of(("erf", "erf", "tanh")), b.call(_DIV, x, b.one_of((math.sqrt(2), math.sqrt(2), 1.5)))
        )
        return b.call(
            "mul", b.call("mul", gated, b.one_of((0.5, 0.5, 0.25))), b.call("add", inner, b.one_of((1, 1, 2)))
        )
    limited = b.call("clamp", b.call("add", x, b.one_of((3, 3, 2))), 0, b.one_of((6, 6, 4)))
    return b.call(_DIV, b.call("mul", gated, limited), 6)


@about("full ones zeros arange cumsum scatter to remainder floor_divide div index_select full_like")
def folded(b: Builder, dtype: torch.dtype, n: int) -> Var:
    """Arithmetic on constants and on ranges, which compilers do ahead of time, or on indices."""
    require(not b.differentiable)
    if b.chance(0.5):
        start, step = b.one_of((0, 0, 3, -7)), b.one_of((1, 1, 2, -3))
        kind = dtype if dtype.is_signed and not dtype.is_complex else torch.int64
        y = b.move(
            "arange", f"torch.arange({start}, {start + step * n}, {step}, dtype={kind}, device=device)"
        )
    else:
        y = movements.constant(b, b.one_of(((n,), (3, n))), dtype)
    for _ in range(1 + b.below(3)):
        how = b.below(6)
        if how == 0:
            y = b.call(
                "cumsum",
                y,
                b.dim(y.shape),
                **({"dtype": b.one_of((torch.float32, torch.int32))} if b.chance(0.3) else {}),
            )
        elif how == 1:
            y = b.move(
                "scatter",
                f"{y}.scatter(-1, {b.indices((*y.shape[:-1], 1), y.shape[-1])}, {b.one_of((0, 1))})",
            )
        else:
            y = consumers.cast(b, y) if how == 2 else consumers.with_number(b, y)
    return b.call(b.one_of(("add", "mul")), b.fresh(y.shape, dtype), y) if b.chance(0.7) else y


@about("amax amin max min sum mean var argmax argmin any all")
def shared_reductions(b: Builder, dtype: torch.dtype, n: int) -> Var:
    """One may be computed from another, or all in one loop. Some are long enough to be split."""
    x = b.fresh(b.one_of(((4, n, 5), (n, n), (n, 9000), (9000, n), (20_000 * n,))), dtype)
    x = movements.view(b, x) if b.chance(0.3) else x
    x = consumers.unary(b, x) if b.chance(0.3) else x
    consumers.reduction(b, x)
    return consumers.reduction(b, x)
