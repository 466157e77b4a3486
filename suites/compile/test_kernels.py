"""Generated kernels keep each operator's meaning. Between operators they may keep more precision."""

import numpy as np
import torch
from torch.nn import functional as F

from torchstone.judge import Capability, Draw, Step, array, dtypes, exact, gamma, within
from torchstone.support.compile.compiled import compiling, each_compiler

#: Compilers use CUDA's fast exp, which is within 2 + 1.173 |x| steps. See budgets.toml for the doubling.
FAST_ULPS = 2 * (2 + 1.173 * 8) + 1


def same(values, dtype):
    return exact(values, dtype, signed_zeros=False)


@each_compiler([torch.float32, torch.bfloat16])
def test_reductions(subject, dtype, expect):
    draw = Draw("compile/reductions")

    @compiling(expect, subject, using=[torch.int64])
    def sums_and_extremes(compile):
        """Sums pass 256, where a bfloat16 accumulator stalls. All of `y` is below a padding of zeros."""
        x = draw.integers((5, 4099), dtype, 0, 3)
        y = draw.integers((37, 67), dtype, -9, -1).data
        y[3, 0] = y[4, 66] = y[5, 31] = np.nan
        program = compile(lambda x, y: (x.sum(1), x.sum(0), x.sum(), y.amax(1), y.amin(0), y.argmax(1)))
        values = x.data.sum(1), x.data.sum(0), x.data.sum(), y.max(1), y.min(0)
        expected = [*(same(each, dtype) for each in values), exact(y.argmax(1), torch.int64)]
        yield from program.gives("with ties and NaN", (x, array(y, dtype)), *expected)

    def moments(compile):
        """The mean is a thousand times the spread, so a mean of squares has no digit left."""
        x, logits = (
            array(1000 + draw.ordinary((7, 67), dtype, -2, 2).data, dtype),
            draw.integers((7, 67), dtype),
        )
        variance = x.data.var(1, ddof=1)
        # Updating methods lose in proportion to mean / spread, and a mean of squares to its square.
        error = gamma(67, dtype) * np.sqrt(variance * (variance + x.data.mean(1) ** 2))
        powers = Step.of(logits.data - logits.data.max(1, keepdims=True), dtype).through(np.exp, FAST_ULPS)
        # A running maximum rescales the sum at each step up, of which there are at most 6.
        total = powers.sum(1, keepdims=True)
        total = total.plus_error(6 * gamma(2 * FAST_ULPS + 1, dtype) * total.value)
        yield from compile(lambda x, z: (x.var(1), (z + 200).softmax(1), z.cumsum(1))).gives(
            "far from 0",
            (x, logits),
            within(variance, dtype, error, "an updating method"),
            (powers / total).expected("exp, a sum, a division"),
            same(logits.data.cumsum(1), dtype),
        )

    if dtype == torch.float32:
        compiling(expect, subject)(moments)


@each_compiler()
def test_fusions(subject, dtype, expect):
    draw = Draw("compile/fusions")

    @compiling(expect, subject, using=[torch.bool])
    def elementwise(compile):
        def function(x, y):
            return (x * y + 1) / (x.exp() + 2) - (y * y + 1).sqrt(), torch.where(x > 0, x.sqrt(), y)

        x, y = draw.ordinary((7, 67), dtype), draw.ordinary(67, dtype)
        a, b = Step.of(x.data, dtype), Step.of(y.data, dtype)
        chain = (a * b + 1) / (a.through(np.exp, FAST_ULPS) + 2) - (b * b + 1).sqrt()
        chosen = a.sqrt().where(x.data > 0, b)
        expected = (step.expected("each step's rounding") for step in (chain, chosen))
        yield from compile(function).gives("broadcast", (x, y), *expected)

    @compiling(expect, subject, using=[torch.bool])
    def special_values(compile):
        """These simplify only if NaN and infinities do not exist, and if addition is associative."""

        def function(x):
            return x - x, x != x, (x + 2.0**30) - 2.0**30, x.relu(), torch.maximum(x, -x)

        x = np.resize([np.nan, np.inf, -np.inf, 1.5, -3, 2.0**100, 0], 67)
        yield from compile(function).gives(
            "with NaN and infinities",
            (array(x, dtype),),
            same(x - x, dtype),
            exact(np.isnan(x), torch.bool),
            same(dtypes.convert(x + 2.0**30, dtype) - 2.0**30, dtype),
            same(np.maximum(x, 0), dtype),
            same(np.abs(x), dtype),
        )

    @compiling(expect, subject)
    def times_zero(compile):
        x = np.resize([np.nan, np.inf, -np.inf, 1.5], 67)
        yield from compile(lambda x: x * 0).gives("with NaN", (array(x, dtype),), same(x * 0, dtype))

    @compiling(expect, subject, using=[torch.int64, torch.uint8])
    def integers(compile):
        def function(x, y, small):
            return x // y, x % y, torch.div(x, y, rounding_mode="trunc"), (small + 200) // 2

        x = np.append(draw.integers(60, torch.int64, -99, 99).data, [2**53 + 1, -(2**62) - 1, 2**33 + 7])
        y, small = np.resize([7, -3, 2, -8], 63), draw.any_integers(63, torch.uint8)
        values = x // y, x % y, (x - np.fmod(x, y)) // y
        expected = [
            *(exact(each, torch.int64) for each in values),
            exact((small.data + np.uint8(200)) // 2, torch.uint8),
        ]
        operands = array(x, torch.int64), array(y, torch.int64), small
        yield from compile(function).gives("negative and wide", operands, *expected)

    @compiling(expect, subject, using=[torch.int64], needs=[Capability.VIEWS])
    def products_and_indices(compile):
        def function(x, w, bias, rows):
            product = torch.addmm(bias, x, w, beta=2, alpha=-1).relu()
            padded = F.pad(product.t(), (2, 1), value=-1.0)
            return padded.flip(0) + 1, product[rows - 19], product.index_add(0, rows, product[rows], alpha=3)

        x, w, bias = (draw.integers(shape, dtype) for shape in ((19, 24), (24, 37), 37))
        rows = draw.indices(67, 19)
        product = np.maximum(2 * bias.data - x.data @ w.data, 0)
        counts = np.bincount(rows.data, minlength=19)[:, None]
        padded = np.pad(product.T, ((0, 0), (2, 1)), constant_values=-1)
        values = padded[::-1] + 1, product[rows.data], product * (1 + 3 * counts)
        yield from compile(function).gives(
            "around a product", (x, w, bias, rows), *(same(each, dtype) for each in values)
        )
