"""The calls of a product, whose operands are written with one letter for each dimension: `mk kn`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    SAVES_TIME,
    Array,
    Axis,
    Call,
    Calls,
    Draw,
    Family,
    Limitation,
    Operator,
    Shape,
    array,
    dtypes,
    sizes,
    with_special_values,
)

#: `k` is always summed over. A digit is a size, and `-` a 0-dim operand.
_SIZES = {"a": 2, "b": 3, "c": 4, "m": 5, "n": 7, "k": 19}
#: m, n and k, large all at once: ragged, and aligned as matrix units want it.
_LARGE, _LARGEST = ((131, 67, 259), (64, 128, 96)), ((259, 261, 515), (256, 512, 256))
_FLUSHED = "processors' own bfloat16 instructions take them as zero"
_SUBNORMALS = Limitation("values", _FLUSHED, part="subnormals", only_in=[torch.bfloat16])

#: The operands' dimensions, alone or with keywords.
Signature = str | tuple[str, dict[str, Any]]


def _parsed(signature: Signature) -> tuple[list[str], dict[str, Any]]:
    text, keywords = (signature, {}) if isinstance(signature, str) else signature
    return text.split(), keywords


def _operands(signature: Signature, make: Callable[[Shape], Array], **lengths: int) -> list[Array]:
    known, words = _SIZES | lengths, _parsed(signature)[0]
    return [make(tuple(known[c] if c.isalpha() else int(c) for c in word.strip("-"))) for word in words]


def _signs(draw: Draw, dtype: torch.dtype, shape: Shape) -> Array:
    """±1: a long sum of such products is exact and small, so it shows the loss of any one term."""
    if dtype == torch.bool:
        return draw.mask(shape)
    bits = draw.integers(shape, dtype, 0, 1)
    return bits.with_values(2 * bits.data - (1 + 1j if dtype.is_complex else 1))


def _ordinary(draw: Draw, dtype: torch.dtype, shape: Shape) -> Array:
    limit = 2 if dtypes.is_inexact(dtype) else 5
    return draw.ordinary(shape, dtype, -limit, limit)


@dataclass(frozen=True)
class Product(Family):
    #: The plain call, on which sizes and values are varied.
    plain: Signature
    #: Typical calls that come before the plain one.
    general: Sequence[Signature] = ()
    others: Sequence[Signature] = ()
    invalid: Sequence[Signature] = ()
    #: The position of the operand that is added to the product.
    addend: int | None = None
    takes_alpha_beta: bool = False
    #: The dimension that is first in the result, if it is first wherever an operand has it.
    rows: str | None = "m"
    #: Backends write a kernel for it, where the others come down to these.
    kernel: bool = False
    #: Takes operands of different dtypes.
    promotes: bool = False
    takes_list: bool = False
    #: The dimension along which PyTorch launches one kernel an index.
    looped: str | None = None

    @property
    def words(self) -> list[str]:
        """The dimensions of each operand of the plain call."""
        return _parsed(self.plain)[0]

    @property
    def dims(self) -> list[str]:
        return sorted(filter(str.isalpha, set("".join(self.words))))

    @property
    def few_lengths(self) -> Limitation:
        """Other dtypes and operators share their blocking with a float32 kernel, which gets all lengths."""
        thorough = [torch.float32] if self.kernel else []
        return Limitation("sizes", SAVES_TIME, part="most lengths above 129", except_in=thorough)

    @property
    def few_large(self) -> Limitation:
        thorough = [torch.float32, torch.bfloat16] if self.kernel else []
        return Limitation("sizes", SAVES_TIME, part="the largest matrices", except_in=thorough)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield _SUBNORMALS
        if self.dims != ["k"]:
            yield self.few_lengths
        if len(self.dims) > 1:
            yield self.few_large
        if self.looped:
            yield Limitation("sizes", "PyTorch launches a kernel for each", part="more than 257 matrices")
        if not self.rows:
            yield Limitation("batched", "its result does not keep its operands' first dimension")

    def supplies(self, axis: Axis, op: Operator, dtype: torch.dtype) -> bool:
        return axis != "arguments" or bool(self.others) or self.promotes

    def scalars(self, dtype: torch.dtype) -> dict[str, Any]:
        """An `alpha` and a `beta` that are neither 0 nor 1, as far as the dtype has such values."""
        if not self.takes_alpha_beta:
            return {}
        if dtype.is_complex:
            return {"alpha": 0.6 - 1.3j, "beta": -1.7 + 0.4j}
        if dtypes.is_inexact(dtype):
            return {"alpha": 0.6, "beta": -1.7}
        return {"alpha": True, "beta": True} if dtype == torch.bool else {"alpha": 3, "beta": 2}

    def factors(self, operands: Sequence[object]) -> list[int]:
        return [position for position in range(len(operands)) if position != self.addend]

    def call(self, label: str, operands: Sequence[Array], signature: Signature = "", **keywords: Any) -> Call:
        keywords = _parsed(signature or self.plain)[1] | keywords
        if self.takes_list:
            return Call(label, list(operands), *keywords.values())
        return Call(label, *operands, **keywords)

    def calls_of(self, signatures: Sequence[Signature], dtype: torch.dtype, draw: Draw, **more: Any) -> Calls:
        """One for each signature, or else the plain call."""
        for signature in signatures or [self.plain]:
            words, keywords = _parsed(signature)
            label = ",".join([*words, *(f"{key}={value}" for key, value in keywords.items())])
            operands = _operands(signature, partial(_ordinary, draw, dtype))
            yield self.call(label if signatures else "plain", operands, signature, **more)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from self.calls_of(self.general, dtype, draw, **self.scalars(dtype))
        yield self.call("whole", _operands(self.plain, lambda shape: draw.integers(shape, dtype, -2, 2)))

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        def call(**lengths: int) -> Call:
            lengths = {dim: length for dim, length in lengths.items() if dim in self.dims}
            exact = lengths.get("k", 0) > 600 or lengths.get("b", 0) > 16
            operands = _operands(self.plain, partial(_signs if exact else _ordinary, draw, dtype), **lengths)
            scalars = self.scalars(dtype) if not exact and sum(lengths.values()) % 2 else {}
            return self.call(",".join(f"{dim}={n}" for dim, n in lengths.items()), operands, **scalars)

        for dim in self.dims:
            yield call(**{dim: 0})
            yield call(**{dim: 1})
        if len(self.dims) > 1:
            yield call(**dict.fromkeys(self.dims, 1))
        for index in range(1, len(sizes.TAILS)):
            m, n, k = (sizes.TAILS[(index + shift) % len(sizes.TAILS)] for shift in (0, 6, 13))
            if len(self.dims) > 1 or (k if self.dims == ["k"] else m) > 1:
                yield call(b=2, m=m, n=n, k=k)
        few = self.dims != ["k"] and self.few_lengths.covers(dtype)
        thresholds = sizes.PRODUCT_THRESHOLDS if few else sizes.THRESHOLDS
        for dim in self.dims:
            ladder = (17, 65, *thresholds) if dim == "b" else thresholds
            for length in (n for n in ladder if dim != self.looped or n <= 257):
                rest = {"a": 1, "b": 1, "m": 2, "n": 1, "k": 2} if length > 5000 else {"m": 3, "n": 2, "k": 5}
                yield call(**({"b": 2} | rest | {dim: length}))
        if len(self.dims) > 1:
            large = _LARGE if self.few_large.covers(dtype) else _LARGE + _LARGEST
            yield from (call(b=2, m=m, n=n, k=k) for m, n, k in large)

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        scalars = self.scalars(dtype)
        yield from self.calls_of(self.others, dtype, draw, **scalars)
        operands = _operands(self.plain, partial(_ordinary, draw, dtype))
        if scalars:
            zero = type(scalars["alpha"])(0)
            for name in scalars:
                yield self.call(f"{name}=0", operands, **scalars | {name: zero})
                yield self.call(f"only-{name}", operands, **{name: scalars[name]})
            yield self.call("both=0", operands, alpha=zero, beta=zero)
            if dtype.is_signed:
                yield self.call("negative", operands, alpha=-1, beta=-2)
        if self.promotes:
            for second in (torch.int16, torch.float32, torch.float64, torch.complex64):
                mixed = [*operands[:-1], _ordinary(draw, second, operands[-1].shape)]
                yield self.call(f"with-{dtypes.name_of(second)}", mixed)

    def layouts(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """One tensor is every operand of its shape."""
        shared = cache(partial(_ordinary, draw, dtype))
        yield self.call("same-operand", _operands(self.plain, shared, **dict.fromkeys(_SIZES, 6)))

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        if dtypes.is_inexact(dtype):
            yield from self._special_values(dtype, draw)
            yield from self._wide(dtype, draw, dtypes.format_of(dtype).digits)
            if "k" in self.dims:
                yield from self._long_sums(dtype, draw)
        else:
            operands = _operands(self.plain, lambda shape: draw.any_integers(shape, dtype))
            yield self.call("wrapping", operands, **self.scalars(dtype))
            yield from self._wide(dtype, draw, dtypes.range_of(dtype)[1].bit_length())

    def _special_values(self, dtype: torch.dtype, draw: Draw) -> Calls:
        operands = _operands(self.plain, partial(_ordinary, draw, dtype))
        first, *_, last = self.factors(operands)

        def changed(label: str, changes: dict[int, Array], **keywords: Any) -> Call:
            return self.call(label, [changes.get(i, x) for i, x in enumerate(operands)], **keywords)

        yield from with_special_values(self.call("one", operands), draw, ("inf", "nan"))
        for zero, nan in ((first, last), (last, first)):
            zeros = operands[zero].with_values(np.zeros(operands[zero].shape))
            spoilt = draw.sprinkled(operands[nan], [np.nan], 0)
            yield changed(f"{zero}=zeros,{nan}=nan", {zero: zeros, nan: spoilt})
        if self.takes_alpha_beta:
            spoilt = draw.sprinkled(operands[0], [np.nan, np.inf, -np.inf], 0.5)
            yield changed("beta=0,nan", {0: spoilt}, beta=0, alpha=2)
            empty = _operands(self.plain, lambda shape: array(np.full(shape, np.nan), dtype), k=0)
            yield self.call("beta=0,nan,k=0", empty, beta=0)
        if not _SUBNORMALS.covers(dtype):
            small = operands[first].with_values(operands[first].data * dtypes.format_of(dtype).tiny / 4)
            large = operands[last].with_values(operands[last].data * 256)
            yield changed("subnormal", {first: small, last: large})
        spread = _operands(self.plain, lambda shape: draw.magnitudes(shape, dtype, -6, 3))
        yield self.call("magnitudes", spread)

    def _wide(self, dtype: torch.dtype, draw: Draw, digits: int) -> Calls:
        """One operand has as many bits as an exact result leaves room for, so any narrower type shows."""
        limit = 2 ** max(digits - 8, 1)
        operands = _operands(self.plain, partial(_signs, draw, dtype), b=2, m=32, n=16, k=32)
        for position, x in enumerate(operands):
            wide = draw.integers(x.shape, dtype, -limit, limit)
            yield self.call(f"{position}=wide", [wide if y is x else y for y in operands])

    def _long_sums(self, dtype: torch.dtype, draw: Draw) -> Calls:
        """Sums that stall or overflow in an accumulator as narrow as the dtype."""
        ones = _operands(self.plain, lambda shape: array(np.ones(shape), dtype), b=2, m=3, n=2, k=4100)
        yield self.call("ones", ones)
        positive = _operands(self.plain, lambda shape: draw.ordinary(shape, dtype, 0.5, 1), b=2, k=1031)
        yield self.call("positive", positive)
        if self.kernel and dtype == torch.float16:
            operands = _operands(self.plain, lambda shape: array(np.full(shape, 96), dtype), k=66)
            first, signs = self.factors(operands)[0], np.sign(33.5 - np.arange(66))
            operands[first] = operands[first].with_values(operands[first].data * signs)
            yield self.call("cancelling", operands)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from self.calls_of(self.invalid, dtype, draw)
        if not self.promotes:
            operands = _operands(self.plain, partial(_ordinary, draw, dtype))
            last = self.factors(operands)[-1]
            operands[last] = _ordinary(draw, torch.float16, operands[last].shape)
            yield self.call("dtypes-differ", operands)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        operands = _operands(self.plain, lambda shape: draw.integers(shape, dtype, -2, 2), k=6)
        pairs = zip(operands, self.words, strict=True)
        yield self.call("rows", [x.as_batch() if word[0] == self.rows else x for x, word in pairs])


class LongProduct(Product):
    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation("long", SAVES_TIME, except_in=[torch.float32])

    def long(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Fewer than 2^24 terms are not 0, which keeps the sum exact."""
        ternary = partial(draw.integers, dtype=dtype, low=-1, high=1)
        operands = _operands(self.plain, ternary, m=1, n=1, k=2**24 + 5)
        for operand in operands:
            operand.data.flat[-8:] = 1
        yield self.call("k=2^24+5", operands)
