"""Generated kernels keep each operator's meaning. Between operators they may keep more precision."""

import numpy as np
import torch
from torch.nn import functional as F

from torchstone.judge import Call, Capability, Draw, Step, array, dtypes, exact, gamma, reference, within
from torchstone.support.compile.compiled import CompileCase, each_compiler, unary_model_operators

#: Compilers use CUDA's fast exp, which is within 2 + 1.173 |x| steps. See budgets.toml for the doubling.
FAST_ULPS = 2 * (2 + 1.173 * 8) + 1


def sums_and_extremes(case, draw):
    """Sums pass 256, where a bfloat16 accumulator stalls. All of `y` is below a padding of zeros."""
    x = draw.integers((5, 4099), case.dtype, 0, 3)
    y = draw.integers((37, 67), case.dtype, -9, -1).data
    y[3, 0] = y[4, 66] = y[5, 31] = np.nan
    compiled = case.compile(lambda x, y: (x.sum(1), x.sum(0), x.sum(), y.amax(1), y.amin(0), y.argmax(1)))
    values = x.data.sum(1), x.data.sum(0), x.data.sum(), y.max(1), y.min(0)
    expected = *map(case.equal_to, values), exact(y.argmax(1), torch.int64)
    yield from compiled.check_call("with ties and NaN", (x, array(y, case.dtype)), *expected)


def moments(case, draw):
    """The mean is a thousand times the spread, so a mean of squares has no digit left."""
    dtype = case.dtype
    x = array(1000 + draw.ordinary((7, 67), dtype, -2, 2).data, dtype)
    logits = draw.integers((7, 67), dtype)
    variance = x.data.var(1, ddof=1)
    # Updating methods lose in proportion to mean / spread, and a mean of squares to its square.
    error = gamma(67, dtype) * np.sqrt(variance * (variance + x.data.mean(1) ** 2))
    powers = Step.of(logits.data - logits.data.max(1, keepdims=True), dtype).through(np.exp, FAST_ULPS)
    # A running maximum rescales the sum at each step up, of which there are at most 6.
    total = powers.sum(1, keepdims=True)
    total = total.plus_error(6 * gamma(2 * FAST_ULPS + 1, dtype) * total.value)
    yield from case.compile(lambda x, z: (x.var(1), (z + 200).softmax(1), z.cumsum(1))).check_call(
        "far from 0",
        (x, logits),
        within(variance, dtype, error, "an updating method"),
        (powers / total).expected("exp, a sum, a division"),
        case.equal_to(logits.data.cumsum(1)),
    )


@each_compiler([torch.float32, torch.bfloat16])
def test_reductions(subject, dtype, expect):
    """Compiled reductions accumulate in enough precision, keep NaN, and stay accurate far from 0."""
    case, draw = CompileCase(expect, subject, dtype), Draw("compile/reductions")
    case.subcase("sums-and-extremes", sums_and_extremes, draw, using=[torch.int64])
    if dtype == torch.float32:
        case.subcase("moments", moments, draw)


def elementwise(case, draw):
    compiled = case.compile(
        lambda x, y: ((x * y + 1) / (x.exp() + 2) - (y * y + 1).sqrt(), torch.where(x > 0, x.sqrt(), y))
    )
    x, y = draw.ordinary((7, 67), case.dtype), draw.ordinary(67, case.dtype)
    a, b = Step.of(x.data, case.dtype), Step.of(y.data, case.dtype)
    chain = (a * b + 1) / (a.through(np.exp, FAST_ULPS) + 2) - (b * b + 1).sqrt()
    chosen = a.sqrt().where(x.data > 0, b)
    expected = (step.expected("each step's rounding") for step in (chain, chosen))
    yield from compiled.check_call("broadcast", (x, y), *expected)


def special_values(case):
    """These simplify only if NaN and infinities do not exist, and if addition is associative."""
    compiled = case.compile(
        lambda x: (x - x, x != x, (x + 2.0**30) - 2.0**30, x.relu(), torch.maximum(x, -x))
    )
    x = np.resize([np.nan, np.inf, -np.inf, 1.5, -3, 2.0**100, 0], 67)
    yield from compiled.check_call(
        "with NaN and infinities",
        (array(x, case.dtype),),
        case.equal_to(x - x),
        exact(np.isnan(x), torch.bool),
        case.equal_to(dtypes.convert(x + 2.0**30, case.dtype) - 2.0**30),
        case.equal_to(np.maximum(x, 0)),
        case.equal_to(np.abs(x)),
    )


def times_zero(case):
    x, compiled = np.resize([np.nan, np.inf, -np.inf, 1.5], 67), case.compile(lambda x: x * 0)
    yield from compiled.check_call("with NaN", (array(x, case.dtype),), case.equal_to(x * 0))


def integer_division(case, draw):
    """Division rounds the right way for each sign, and a narrow sum wraps before it is divided."""
    compiled = case.compile(
        lambda x, y, small: (x // y, x % y, torch.div(x, y, rounding_mode="trunc"), (small + 200) // 2)
    )
    x = np.append(draw.integers(60, torch.int64, -99, 99).data, [2**53 + 1, -(2**62) - 1, 2**33 + 7])
    y, small = np.resize([7, -3, 2, -8], 63), draw.any_integers(63, torch.uint8)
    yield from compiled.check_call(
        "negative and wide",
        (array(x, torch.int64), array(y, torch.int64), small),
        exact(x // y, torch.int64),
        exact(x % y, torch.int64),
        exact((x - np.fmod(x, y)) // y, torch.int64),
        exact((small.data + np.uint8(200)) // 2, torch.uint8),
    )


def pad_and_index_product(x, w, bias, rows):
    product = torch.addmm(bias, x, w, beta=2, alpha=-1).relu()
    padded = F.pad(product.t(), (2, 1), value=-1.0)
    return padded.flip(0) + 1, product[rows - 19], product.index_add(0, rows, product[rows], alpha=3)


def around_a_product(case, draw):
    x, w, bias = (draw.integers(shape, case.dtype) for shape in ((19, 24), (24, 37), 37))
    rows = draw.indices(67, 19)
    product = np.maximum(2 * bias.data - x.data @ w.data, 0)
    counts = np.bincount(rows.data, minlength=19)[:, None]
    padded = np.pad(product.T, ((0, 0), (2, 1)), constant_values=-1)
    values = padded[::-1] + 1, product[rows.data], product * (1 + 3 * counts)
    compiled = case.compile(pad_and_index_product)
    yield from compiled.check_call("around a product", (x, w, bias, rows), *map(case.equal_to, values))


@each_compiler()
def test_fusions(subject, dtype, expect):
    """Operators that are fused give what they give one by one, also for NaN, infinities and integers."""
    case, draw = CompileCase(expect, subject, dtype), Draw("compile/fusions")
    case.subcase("elementwise", elementwise, draw, using=[torch.bool])
    case.subcase("special-values", special_values, using=[torch.bool])
    case.subcase("times-zero", times_zero)
    case.subcase("integers", integer_division, draw, using=[torch.int64, torch.uint8])
    case.subcase(
        "products-and-indices", around_a_product, draw, using=[torch.int64], needs=[Capability.VIEWS]
    )


def on_one_operand(case, operators):
    x = Draw("compile/shared").ordinary((7, 67), case.dtype, 0.25, 4)
    functions = [op.function for op in operators]
    compiled = case.compile(lambda x: [function(x) for function in functions])
    yield from compiled.check_call(
        "together", (x,), *(reference(op.bind(Call("", x))).result for op in operators)
    )


@each_compiler()
def test_shared_operand(subject, dtype, expect):
    """The elementwise functions that models call stay apart when one loop computes them of one tensor."""
    claimed = [
        op for op in unary_model_operators() if not expect.claims.unclaimed_reason(operator=op.full_name)
    ]
    if claimed:
        CompileCase(expect, subject, dtype).subcase("unary", on_one_operand, claimed)
    else:
        expect.unverified("none of its operators is claimed")
