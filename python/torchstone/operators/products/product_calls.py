"""Calls of matrix, vector and tensor products, made from `product_table.py`."""

from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    TAILS,
    THRESHOLDS,
    Array,
    Call,
    Calls,
    Draw,
    Operator,
    Shape,
    array,
    calls,
    dtypes,
    old_describe,
    with_special_values,
)
from torchstone.operators.products.product_table import (
    PRODUCTS,
    SIZES,
    Product,
    label_of,
    letters,
    operands_of,
    product_of,
    scalars,
)

_NAMES = [name for name in PRODUCTS if name.rpartition(".")[0] not in PRODUCTS]
#: For dtypes and operators that share their blocking with a float32 kernel, which gets all thresholds.
_FEW_THRESHOLDS = (257, 1024, 4099, 2**16 + 1)
#: Large in every dimension at once: ragged, and aligned as matrix units want it.
_LARGE = (
    {"m": 131, "n": 67, "k": 259},
    {"m": 64, "n": 128, "k": 96},
    {"m": 259, "n": 261, "k": 515},
    {"m": 256, "n": 512, "k": 256},
)


def _signs(draw: Draw, dtype: torch.dtype, shape: Shape) -> Array:
    """±1: a long sum of such products is exact and small, so it shows the loss of any one term."""
    if dtype == torch.bool:
        return draw.mask(shape)
    bits = draw.integers(shape, dtype, 0, 1)
    return bits.with_values(2 * bits.data - (1 + 1j if dtype.is_complex else 1))


def _ordinary(draw: Draw, dtype: torch.dtype, shape: Shape) -> Array:
    return (
        draw.ordinary(shape, dtype, -2, 2) if dtypes.is_inexact(dtype) else draw.integers(shape, dtype, -5, 5)
    )


def _scalars(product: Product, dtype: torch.dtype) -> dict[str, Any]:
    return scalars(dtype) if product.scaled else {}


@calls("typical", *_NAMES)
def typical(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    product, ordinary = product_of(op), partial(_ordinary, draw, dtype)
    for form in product.general:
        yield product.call(label_of(form), operands_of(form, ordinary), form, **_scalars(product, dtype))
    if not product.general:
        yield product.call("plain", operands_of(product.plain, ordinary))
    yield product.call("whole", operands_of(product.plain, lambda shape: draw.integers(shape, dtype, -2, 2)))


@calls("sizes", *_NAMES)
def sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    product = product_of(op)

    def call(**sizes: int) -> Call:
        sizes = {dim: size for dim, size in sizes.items() if dim in product.dims}
        exact = sizes.get("k", 0) > 600 or sizes.get("b", 0) > 16
        operands = operands_of(product.plain, partial(_signs if exact else _ordinary, draw, dtype), **sizes)
        scaled = not exact and sum(sizes.values()) % 2
        label = ",".join(f"{dim}={size}" for dim, size in sizes.items())
        return product.call(label, operands, **(_scalars(product, dtype) if scaled else {}))

    for dim in product.dims:
        yield call(**{dim: 0})
        yield call(**{dim: 1})
    if len(product.dims) > 1:
        yield call(**dict.fromkeys(product.dims, 1))
    for index in range(1, len(TAILS)):
        m, n, k = (TAILS[(index + shift) % len(TAILS)] for shift in (0, 6, 13))
        if len(product.dims) > 1 or (k if product.dims == ["k"] else m) > 1:
            yield call(b=2, m=m, n=n, k=k)
    thorough = product.kernel and dtype == torch.float32
    for dim in product.dims:
        lengths = THRESHOLDS if thorough or product.dims == ["k"] else _FEW_THRESHOLDS
        for length in (*((17, 65) if dim == "b" else ()), *lengths):
            if length <= product.looped.get(dim, length):
                rest = {"a": 1, "b": 1, "m": 2, "n": 1, "k": 2} if length > 5000 else {"m": 3, "n": 2, "k": 5}
                yield call(**({"b": 2} | rest | {dim: length}))
    if len(product.dims) > 1:
        for large in _LARGE if product.kernel and dtype in (torch.float32, torch.bfloat16) else _LARGE[:2]:
            yield call(b=2, **large)


@calls("arguments", *(name for name in _NAMES if PRODUCTS[name].others or PRODUCTS[name].promotes))
def arguments(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    product, ordinary = product_of(op), partial(_ordinary, draw, dtype)
    for form in product.others:
        yield product.call(label_of(form), operands_of(form, ordinary), form, **_scalars(product, dtype))
    if not product.others:
        yield product.call("plain", operands_of(product.plain, ordinary))
    operands = operands_of(product.plain, ordinary)
    if product.scaled:
        kind, other = type(scalars(dtype)["alpha"]), scalars(dtype)
        for name in other:
            yield product.call(f"{name}=0", operands, **other | {name: kind(0)})
            yield product.call(f"only-{name}", operands, **{name: other[name]})
        yield product.call("both=0", operands, alpha=kind(0), beta=kind(0))
        if dtype.is_signed:
            yield product.call("negative", operands, alpha=-1, beta=-2)
    if product.promotes:
        for second in (torch.int16, torch.float32, torch.float64, torch.complex64):
            mixed = [*operands[:-1], _ordinary(draw, second, operands[-1].shape)]
            yield product.call(f"with-{dtypes.name_of(second)}", mixed)


@calls("layouts", *_NAMES)
def same_operand(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """One tensor is every operand of its shape."""
    product, made = product_of(op), dict[Shape, Array]()

    def shared(shape: Shape) -> Array:
        return made.setdefault(shape, _ordinary(draw, dtype, shape))

    yield product.call("same-operand", operands_of(product.plain, shared, **dict.fromkeys(SIZES, 6)))


@calls("values", *_NAMES, dtypes=(torch.bool, *dtypes.INTEGERS))
def integer_values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    product = product_of(op)
    operands = operands_of(product.plain, lambda shape: draw.any_integers(shape, dtype))
    yield product.call("wrapping", operands, **_scalars(product, dtype))
    yield from _wide(product, dtype, draw, dtypes.range_of(dtype)[1].bit_length())


def _wide(product: Product, dtype: torch.dtype, draw: Draw, digits: int) -> Calls:
    """One operand has as many bits as an exact result leaves room for, so any narrower type shows."""
    sizes = {"b": 2, "m": 32, "n": 16, "k": 32}
    limit = 2 ** max(digits - 8, 1)
    operands = operands_of(product.plain, partial(_signs, draw, dtype), **sizes)
    for position, x in enumerate(operands):
        wide = draw.integers(x.shape, dtype, -limit, limit)
        yield product.call(f"{position}=wide", [wide if y is x else y for y in operands])


@calls("values", *_NAMES, dtypes=dtypes.INEXACT)
def inexact_values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    product, form = product_of(op), dtypes.format_of(dtype)
    operands = operands_of(product.plain, partial(_ordinary, draw, dtype))
    first, *_, last = product.factors(operands)

    def changed(label: str, changes: dict[int, Array], **keywords: Any) -> Call:
        return product.call(label, [changes.get(i, x) for i, x in enumerate(operands)], **keywords)

    yield from with_special_values(product.call("one", operands), draw, ("inf", "nan"))
    for zero, nan in ((first, last), (last, first)):
        zeros = operands[zero].with_values(np.zeros(operands[zero].shape))
        yield changed(
            f"{zero}=zeros,{nan}=nan", {zero: zeros, nan: draw.sprinkled(operands[nan], [np.nan], 0)}
        )
    if product.scaled:
        spoilt = draw.sprinkled(operands[0], [np.nan, np.inf, -np.inf], 0.5)
        yield changed("beta=0,nan", {0: spoilt}, beta=0, alpha=2)
        empty = operands_of(product.plain, lambda shape: array(np.full(shape, np.nan), dtype), k=0)
        yield product.call("beta=0,nan,k=0", empty, beta=0)
    if dtype != torch.bfloat16:  # processors' own bfloat16 instructions take subnormals as zero
        small = operands[first].with_values(operands[first].data * form.tiny / 4)
        yield changed(
            "subnormal", {first: small, last: operands[last].with_values(operands[last].data * 256)}
        )
    spread = operands_of(product.plain, lambda shape: draw.magnitudes(shape, dtype, -6, 3))
    yield product.call("magnitudes", spread)
    yield from _wide(product, dtype, draw, form.digits)
    yield from _long_sums(product, dtype, draw)


def _long_sums(product: Product, dtype: torch.dtype, draw: Draw) -> Calls:
    """Sums that stall or overflow in an accumulator as narrow as the dtype."""
    if "k" not in product.dims:
        return
    ones = operands_of(product.plain, lambda shape: array(np.ones(shape), dtype), b=2, m=3, n=2, k=4100)
    yield product.call("ones", ones)
    positive = operands_of(product.plain, lambda shape: draw.ordinary(shape, dtype, 0.5, 1), b=2, k=1031)
    yield product.call("positive", positive)
    if product.kernel and dtype == torch.float16:
        operands = operands_of(product.plain, lambda shape: array(np.full(shape, 96), dtype), k=66)
        first = product.factors(operands)[0]
        operands[first] = operands[first].with_values(operands[first].data * np.sign(33.5 - np.arange(66)))
        yield product.call("cancelling", operands)


@calls("errors", *(name for name in _NAMES if PRODUCTS[name].invalid))
def errors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    product, ordinary = product_of(op), partial(_ordinary, draw, dtype)
    for form in product.invalid:
        yield product.call(label_of(form), operands_of(form, ordinary), form)
    if not product.promotes:
        operands = operands_of(product.plain, ordinary)
        last = product.factors(operands)[-1]
        operands[last] = _ordinary(draw, torch.float16, operands[last].shape)
        yield product.call("dtypes-differ", operands)


old_describe("outer", without={"row-layouts": "its operands are vectors"})


@calls("batched", *(name for name in _NAMES if PRODUCTS[name].rows))
def batched(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    product = product_of(op)
    operands = operands_of(product.plain, lambda shape: draw.integers(shape, dtype, -2, 2), k=6)
    pairs = zip(operands, letters(product.plain).split(), strict=True)
    yield product.call("rows", [x.as_batch() if word[0] == product.rows else x for x, word in pairs])


@calls("long", "dot", "vdot", "mv", "mm", "linalg.vecdot", dtypes=(torch.float32,))
def long(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Fewer than 2^24 terms are not 0, which keeps the sum exact."""

    def sparse(shape: Shape) -> Array:
        operand = draw.integers(shape, dtype, -1, 1)
        operand.data.flat[-8:] = 1
        return operand

    product = product_of(op)
    yield product.call("k=2^24+5", operands_of(product.plain, sparse, m=1, n=1, k=2**24 + 5))
