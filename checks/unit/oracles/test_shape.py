"""The oracles of casts, data movement and ranges, against exact arithmetic and plain loops."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import torch

from torchstone.accuracy.compare import compare
from torchstone.catalogue.oracles import ORACLES
from torchstone.core import dtypes, layouts
from torchstone.core.arrays import Array, array
from torchstone.operators.families import load_oracles
from torchstone.operators.shape.cast_calls import critical_values
from torchstone.operators.shape.cast_oracles import cast

load_oracles()


def accepts(expected, values):
    return not compare(array(values, expected.dtype), expected)


def counting(*shape):
    return array(np.arange(1, math.prod(shape) + 1).reshape(shape), torch.int64)


def nearest(value, dtype):
    """Python rounds a fraction's ties to even."""
    form, value = dtypes.format_of(dtype), Fraction(value)
    spacing = Fraction(form.subnormal)
    while abs(value) >= spacing * 2**form.digits:
        spacing *= 2
    rounded = float(round(value / spacing) * spacing)
    return rounded if abs(rounded) <= form.max else math.copysign(math.inf, rounded)


@pytest.mark.parametrize("source", [torch.float64, torch.int32, torch.int64, torch.uint64], ids=str)
@pytest.mark.parametrize("target", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_a_cast_rounds_once_to_even(source, target):
    for values in critical_values(source, target).values():
        data = np.array(values, dtypes.numpy_type(source))[::5]
        assert cast(data, target).values.tolist() == [nearest(x, target) for x in data.tolist()]


def test_only_formats_narrower_than_float32_may_round_twice():
    just_past_a_tie = cast(np.array([1 + 2.0**-11 + 2.0**-40]), torch.float16)
    assert accepts(just_past_a_tie, [1 + 2.0**-10])
    assert accepts(just_past_a_tie, [1.0])
    assert not accepts(cast(np.array([1 + 2.0**-11 + 2.0**-20]), torch.float16), [1.0])
    wide = np.array([2**60 + 2**36 + 1])
    assert not accepts(cast(wide, torch.float32), wide.astype(np.float64))


def test_a_cast_to_an_integer_truncates_and_is_open_only_out_of_range():
    expected = cast(np.array([-0.9, 2.7, 255.9, -1.0, 256.0, math.nan]), torch.uint8)
    assert expected.values[:3].tolist() == [0, 2, 255]
    assert expected.unspecified.tolist() == [False] * 3 + [True] * 3
    edges = cast(np.array([-(2.0**63), 2.0**63]), torch.int64)
    assert edges.unspecified.tolist() == [False, True]
    assert cast(np.array([2**53 + 257]), torch.int8).values.tolist() == [1]
    assert cast(np.array([1j, math.nan, -0.0]), torch.bool).values.tolist() == [True, True, False]


def test_movement_keeps_the_sign_of_zero():
    flipped = ORACLES["flip"](array([-0.0, 1.0], torch.float32), (0,))
    assert accepts(flipped, [1.0, -0.0])
    assert not accepts(flipped, [1.0, 0.0])


#: The operator, its operand's shape and other arguments, the result's shape, and one element of it.
ELEMENTS = [
    ("roll", (3, 5), (2, 1), (3, 5), lambda x, i, j: x[i, (j - 2) % 5]),
    ("roll", (3, 5), (7,), (3, 5), lambda x, i, j: x.flat[(5 * i + j - 7) % 15]),
    ("rot90", (3, 5), (), (5, 3), lambda x, i, j: x[j, 4 - i]),
    ("repeat", (2, 3), ((2, 1, 2),), (2, 2, 6), lambda x, n, i, j: x[i, j % 3]),
    ("tril", (4, 5), (1,), (4, 5), lambda x, i, j: x[i, j] * (j <= i + 1)),
    ("triu", (4, 5), (-2,), (4, 5), lambda x, i, j: x[i, j] * (j >= i - 2)),
    ("unfold", (7, 2), (0, 3, 2), (3, 2, 3), lambda x, w, j, k: x[2 * w + k, j]),
    ("narrow", (2, 7), (1, -5, 3), (2, 3), lambda x, i, j: x[i, 2 + j]),
    ("diagonal", (3, 2, 5), (1, 2, 0), (2, 2), lambda x, n, k: x[k + 1, n, k]),
    ("diag_embed", (2, 3), (1, 2, 0), (4, 2, 4), lambda x, j, n, i: x[n, i] if j == i + 1 else 0),
    ("expand", (3, 1), ((2, -1, 4),), (2, 3, 4), lambda x, n, i, j: x[i, 0]),
    ("as_strided", (12,), ((2, 3), (1, 4), 2), (2, 3), lambda x, i, j: x[2 + i + 4 * j]),
    (
        "nn.functional.pixel_shuffle", (8, 2, 3), (2,), (2, 4, 6),
        lambda x, c, i, j: x[4 * c + 2 * (i % 2) + j % 2, i // 2, j // 2],
    ),
    (
        "nn.functional.pixel_unshuffle", (2, 4, 6), (2,), (8, 2, 3),
        lambda x, c, i, j: x[c // 4, 2 * i + c // 2 % 2, 2 * j + c % 2],
    ),
    (
        "nn.functional.channel_shuffle", (1, 6, 2), (2,), (1, 6, 2),
        lambda x, n, c, i: x[n, c % 2 * 3 + c // 2, i],
    ),
]  # fmt: skip


@pytest.mark.parametrize(("name", "shape", "args", "result_shape", "element"), ELEMENTS)
def test_each_element_comes_from_its_place(name, shape, args, result_shape, element):
    x = counting(*shape)
    values = ORACLES[name](x, *args).values
    assert values.shape == result_shape
    assert values.ravel().tolist() == [element(x.data, *place) for place in np.ndindex(result_shape)]


def test_joins_and_splits():
    empty = Array(np.zeros(0), torch.float16)
    joined = ORACLES["cat"]([counting(1, 2), empty, counting(1, 1)], 1)
    assert (joined.dtype, joined.values.tolist()) == (torch.float16, [[1, 2, 1]])
    assert ORACLES["_chunk_cat"]([counting(3), counting(2)], 0, 2).values.tolist() == [[1, 2, 1], [3, 0, 2]]
    assert [part.values.tolist() for part in ORACLES["chunk"](counting(5), 4)] == [[1, 2], [3, 4], [5]]
    assert ORACLES["slice_scatter"](counting(5), counting(2), 0, 1, None, 2).values.tolist() == [
        1,
        1,
        3,
        2,
        5,
    ]


def test_resize_reads_the_storage_and_leaves_new_memory_open():
    x = counting(2, 2).laid_out(layouts.TRANSPOSED)
    assert ORACLES["resize_"](x, (3,)).result.values.tolist() == [1, 3, 2]
    assert ORACLES["resize_"](counting(2), (3,)).result.unspecified.tolist() == [False, False, True]


def test_only_dense_strides_are_preserved():
    x = counting(2, 3, 4, 5)
    assert ORACLES["clone"](x.laid_out(layouts.CHANNELS_LAST)).strides == (60, 1, 15, 3)
    assert ORACLES["clone"](x.laid_out(layouts.STRIDED)).strides is None
    assert ORACLES["contiguous"](x.laid_out(layouts.OFFSET)).aliasing is not None
    assert ORACLES["contiguous"](x.laid_out(layouts.SLICED)).aliasing is None


def test_arange_admits_float32_and_rejects_a_running_sum():
    expected = ORACLES["arange"](-1.3, 99.95, 0.1, dtype=torch.float32)
    index, start, step = np.arange(1013, dtype=np.float32), np.float32(-1.3), np.float32(0.1)
    assert accepts(expected, start + index * step)
    assert not accepts(expected, start + np.cumsum((index > 0) * step, dtype=np.float32))
    assert ORACLES["arange"](2**53, 2**53 + 2).values.tolist() == [2**53, 2**53 + 1]


@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64])
def test_linspace_admits_each_formula_in_the_dtype_itself(kind):
    rng, dtype = np.random.default_rng(5), dtypes.parse(kind.__name__)
    for steps in rng.integers(2, 300, 40).tolist():
        start, end = rng.uniform(-9, 9, 2).tolist()
        expected = ORACLES["linspace"](start, end, steps, dtype=dtype)
        first, last, index = kind(start), kind(end), np.arange(steps).astype(kind)
        step, share = (last - first) / index[-1], index / index[-1]
        assert accepts(expected, [*(first + step * index)[:-1], last])
        assert accepts(expected, np.where(share < 0.5, first + step * index, last - step * index[::-1]))
        assert accepts(expected, first * (1 - share) + last * share)
        assert not accepts(expected, np.linspace(start, end, steps, endpoint=False))


def test_an_integer_linspace_truncates():
    expected = ORACLES["linspace"](0, 10, 4, dtype=torch.int32)
    assert accepts(expected, [0, 3, 6, 10])
    assert not accepts(expected, [0, 3, 7, 10])


def test_logspace_against_mpmath():
    with mpmath.workprec(100):
        true = np.array([float(mpmath.power(2.5, mpmath.mpf(n) / 32)) for n in range(65)])
    for dtype in (torch.float32, torch.float64):
        expected = ORACLES["logspace"](0, 2, 65, 2.5, dtype=dtype)
        assert accepts(expected, true)
        assert not accepts(expected, true * (1 + 24 * dtypes.format_of(dtype).eps))
