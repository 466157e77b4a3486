"""The bounds of derivatives reject wrong results, whatever masked, huge or tied elements lie beside them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchstone.accuracy.compare import compare
from torchstone.catalogue.calls import Call
from torchstone.catalogue.draw import Draw
from torchstone.core import numerics
from torchstone.core.arrays import Array, array, map_leaves, read
from torchstone.core.placement import Placed
from torchstone.core.vocabulary import OracleKind
from torchstone.operators.combinations import Combinations
from torchstone.operators.families import catalogue
from torchstone.operators.gradients.gradient_oracles import backward, first_pass, forward
from torchstone.operators.gradients.scales import Sizes, mean_size, usual_size
from torchstone.operators.normalization.normalization_gradients import saved_statistics_errors

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
FLOATS = [torch.bfloat16, torch.float16, torch.float32, torch.float64]


def call(name, *args, **kwargs):
    return catalogue()[name].bind(Call("call", *args, **kwargs))


def ordinary(shape, dtype, *outliers):
    draw = Draw("bounds")
    return draw.sprinkled(draw.ordinary(shape, dtype), outliers, 0)


def cpu_values(derived):
    tensors = {x: Placed(x, x.layout, torch.device("cpu")).tensor for x in derived.operands}
    args = map_leaves(lambda x: tensors[x] if isinstance(x, Array) else x, derived.args)
    return [read(x).data for x in derived.function(*args)]


def passes(values, expected):
    return not compare(array(values, expected.dtype), expected)


def assert_sharp(derived, share=2.0):
    """The CPU passes. Zeros, NaN, the truth out of place, and `share` times the truth do not."""
    for got, expected in zip(cpu_values(derived), derived.expected.outputs, strict=True):
        truth = expected.values
        assert passes(got, expected)
        wrong = [truth * 0, truth * np.nan, np.roll(truth, 1), truth * share]
        assert [passes(values, expected) for values in wrong] == [False] * 4


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("derive", [backward, forward])
def test_a_masked_or_huge_element_leaves_the_other_bounds_alone(derive, dtype):
    most = torch.finfo(dtype).max
    for each in (
        call("log_softmax", ordinary((5, 11), dtype, -np.inf), 1),
        call("log_softmax", ordinary((5, 11), dtype, -most / 32), 1),
        call("nan_to_num", ordinary(50, dtype, np.inf, -np.inf)),
        call("clamp_min", ordinary(50, dtype, most / 32), 1),
    ):
        (derived,) = derive(each)
        assert_sharp(derived, 1 + max(32 * torch.finfo(dtype).eps, 1e-3))


def test_second_derivatives_beside_a_masked_element():
    (first,) = backward(call("log_softmax", ordinary((5, 11), torch.float32, -np.inf), 1), again=True)
    for second in (*backward(first), *forward(first)):
        assert_sharp(second, 1.001)


def test_a_huge_constant_or_other_operand_does_not_enter_a_gradient():
    x, other = ordinary(50, torch.float32), Draw("other").ordinary(50, torch.float32)
    for each in (
        call("add", x, other, alpha=2**53),
        call("cat", [x, array(np.full(200, 2**60), torch.int64)]),
        call("masked_fill", x, array(np.arange(50) % 3 > 0, torch.bool), -1e38),
    ):
        (derived,) = backward(each)
        assert_sharp(derived, 1.001)


def test_an_infinite_result_excuses_nan_only_in_its_own_row():
    data = ordinary((4, 9), torch.float32).data.copy()
    data[1] = -np.inf
    (derived,) = backward(call("logsumexp", array(data, torch.float32), 1))
    assert_sharp(derived, 1.001)
    assert passes(cpu_values(derived)[0], derived.expected.outputs[0])


def test_a_sum_that_cancels_has_a_sharp_gradient():
    half = ordinary(500, torch.float32).data
    (derived,) = backward(call("sum", array([*half, *-half, 2.0**-10], torch.float32)))
    (expected,) = derived.expected.outputs
    assert passes(cpu_values(derived)[0], expected)
    assert not passes(expected.values * 1.01, expected)


def test_a_near_tie_is_no_tie_where_nothing_is_rounded():
    (derived,) = backward(call("amax", array([1, 3.96875, 3.984375, 2], torch.bfloat16)))
    assert_sharp(derived)


def test_any_of_the_tied_elements_may_get_a_medians_gradient_and_untied_data_follows():
    """Central differences follow the middle one of an odd number, and see no kink."""
    x = array([1, 2, 3, 3, 3, 3, 3, 4, 5], torch.float32)
    tied, apart = backward(call("kthvalue", x, 5), sharpened=True)
    (seed,), (expected,) = tied.args[2], tied.expected.outputs
    allowed = [passes(seed.data * (np.arange(9) == place), expected) for place in range(9)]
    assert allowed == list(x.data == 3)
    assert apart.label == "call@apart"
    assert_sharp(apart)


def test_a_long_scan_is_also_taken_from_gradients_that_do_not_cancel():
    _, positive = backward(call("cumsum", ordinary(2**17, torch.float32), 0), sharpened=True)
    assert positive.label == "call@from-positive"
    assert not passes(positive.expected.outputs[0].values * 1.5, positive.expected.outputs[0])


@pytest.mark.parametrize(
    ("dtype", "kind"),
    [(torch.float64, OracleKind.CPU), (torch.complex128, OracleKind.CPU), (torch.float32, OracleKind.WIDER)],
)
def test_derivatives_from_autograd_are_never_called_independent(dtype, kind):
    each = call("sin", ordinary(9, dtype))
    (first,) = backward(each, again=True)
    assert {derived.expected.kind for derived in (first, *forward(each), *backward(first))} == {kind}


@given(
    st.lists(st.floats(0.5, 2), min_size=20, max_size=60),
    st.lists(st.floats(min_value=2) | st.just(np.nan), max_size=3),
)
def test_a_few_outliers_barely_move_the_usual_size(usual, outliers):
    assert usual_size(np.array(usual)) == pytest.approx(np.mean(usual))
    assert 0.4 < usual_size(np.array(usual + outliers)) < 20


@given(st.lists(st.sampled_from([0, 0, 1, -3, 100, 1e4, -1e9, np.inf, np.nan]), max_size=12))
def test_sizes_are_what_their_definitions_say(values):
    data = np.array(values, float)
    finite = np.abs(data[np.isfinite(data)])
    descending = np.sort(finite[finite > 0])[::-1]
    limit = 64 * descending[descending.size // 4] if descending.size else 0
    count, sizes = max(finite.size, 1), Sizes(data)
    assert sizes.usual == usual_size(data) == pytest.approx(np.minimum(finite, limit).sum() / count)
    assert sizes.mean == mean_size(data) == pytest.approx(finite.sum() / count)


def test_a_gradient_that_mostly_cancels_to_nothing_keeps_room_for_rounding():
    x = ordinary((3, 37), torch.float32)
    *_, from_sum = backward(call("fft.fft", x), thorough=True)
    assert from_sum.label == "call@from-sum"
    assert_sharp(from_sum, 1.001)


def test_a_bound_in_norm_is_inherited_in_norm():
    for each in catalogue()["matrix_exp"].calls("typical", torch.bfloat16):
        (derived,) = backward(each)
        (expected,) = derived.expected.outputs
        assert [passes(expected.values * factor, expected) for factor in (0, 1, 2)] == [False, True, False]


@pytest.fixture
def tf32():
    token = numerics.declared.set(numerics.Numerics(tf32=True))
    yield
    numerics.declared.reset(token)


def cut_to_tf32(x):
    return (x.data.astype(np.float32).view(np.int32) & -(2**13)).view(np.float32).astype(np.float64)


@pytest.mark.usefixtures("tf32")
@pytest.mark.parametrize("first", [0.53, 0.0], ids=["result does not cancel", "result is 0"])
@pytest.mark.parametrize("seed", range(20))
def test_declared_tf32_applies_to_the_products_of_a_backward_pass(first, seed):
    b = Draw(f"tf32 {seed}").ordinary((1, 315 + seed), torch.float32, 0.5, 2)
    (derived,) = backward(call("mm", array([[first]], torch.float32), b))
    (incoming,), expected = derived.args[2], derived.expected.outputs[0]
    assert passes(cut_to_tf32(incoming) @ cut_to_tf32(b).T, expected)
    assert expected.bound < 2**-8 * np.abs(incoming.data) @ b.data.T


@pytest.mark.usefixtures("tf32")
def test_declared_tf32_leaves_other_derivatives_alone():
    (derived,) = backward(call("mul", ordinary(50, torch.float32), ordinary(50, torch.float32)))
    assert_sharp(derived, 1 + 2**-12)


@pytest.mark.parametrize("length", [1365, 4096, 5000])
@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_a_bag_may_add_one_row_s_equal_terms_in_order(mode, length):
    weight, indices = array(np.ones((3, 8)), torch.float32), array([np.arange(length) % 3], torch.int64)
    (derived,) = backward(call("nn.functional.embedding_bag", weight, indices, mode=mode))
    share = (derived.args[2][0].data / (length if mode == "mean" else 1)).astype(np.float32)
    sums = [np.repeat(share, count, 0).cumsum(0)[-1] for count in np.bincount(indices.data[0])]
    (expected,) = derived.expected.outputs
    assert passes(sums, expected)
    assert not passes(sums - share, expected)


@pytest.mark.parametrize(("steps", "right"), [(0, True), (3, True), (8, False)])
def test_a_norm_s_saved_mean_may_be_a_few_steps_off(steps, right):
    x = array(1040 + ordinary((4, 96), torch.float32).data, torch.float32)
    (error,) = saved_statistics_errors(
        call("nn.functional.layer_norm", x, (96,)), [np.ones(x.shape)]
    ).values()
    r = 1 / np.sqrt(x.data.var(1, keepdims=True) + 1e-5)
    y = r * (x.data - x.data.mean(1, keepdims=True) - steps * 2.0**-13)
    gradient = -r * y * y.mean(1, keepdims=True)  # of the sum of the results, whose true gradient is 0
    assert (np.abs(gradient) <= error).all() == right


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("adaptive_avg_pool2d", (1, 2, 1, 1), {"output_size": 10}),
        ("adaptive_max_pool2d", (1, 2, 1, 1), {"output_size": 10}),
        ("avg_pool2d", (1, 2, 1, 199), {"kernel_size": (1, 100), "stride": 1, "divisor_override": 1}),
        ("interpolate.area", (1, 2, 1, 1), {"size": 10, "mode": "area"}),
        ("interpolate.bilinear", (1, 2, 1, 1), {"size": 10, "mode": "bilinear"}),
    ],
)
def test_a_hundred_windows_may_add_their_gradients_in_16_bits(name, shape, options):
    pooled = call(f"nn.functional.{name}", ordinary(shape, torch.bfloat16), **options)
    term = 1.2421875
    _, derived = first_pass(pooled, lambda incoming: (incoming.with_values(np.full(incoming.shape, term)), 1))
    (expected,) = derived.expected.outputs
    sums = [0.0]
    for _ in range(100):
        sums.append(float(torch.tensor(sums[-1] + term).bfloat16()))
    assert sums[-1] < 0.92 * 100 * term
    assert passes(np.take(sums, np.rint(expected.values / term).astype(int)), expected)
    assert not passes(expected.values * 0.6, expected)


@pytest.mark.parametrize("interpolation", ["higher", "midpoint", "lower", "nearest"])
def test_a_quantile_s_gradient_may_follow_a_rounded_rank_and_go_no_further(interpolation):
    x = array(np.random.default_rng(0).permutation(31) + 1.0, torch.float32)
    q = array(0.3, torch.float32)  # 30 q is 9.0000004, or 9 in float32
    (derived,) = backward(call("quantile", x, q, interpolation=interpolation))
    got, expected = cpu_values(derived)[0], derived.expected.outputs[0]
    assert passes(got, expected)
    assert not passes(np.where(x.data == 9, got.sum(), 0), expected)


def test_a_weight_near_zero_has_its_coordinate_s_error_in_16_bits_too():
    x = ordinary((3, 1, 4096), torch.float16)
    options = {"scale_factor": 0.07, "mode": "linear", "align_corners": True}
    _, derived = first_pass(
        call("nn.functional.interpolate.linear", x, **options),
        lambda incoming: (incoming.with_values(np.where(np.arange(286) % 57, 0, incoming.data * 0 + 4)), 1),
    )
    assert_sharp(derived, 1.1)


def test_a_triplet_within_a_rounding_of_its_hinge_may_have_either_gradient():
    """The first row's loss is 2^-9, and 0 once its distances are rounded. The second's is 2."""
    rows = [[0, 0], [0, 0]], [[3, 3], [3, 3]], [[3.5, 3.5 - 2**-9], [2.5, 2.5]]
    triplet = [array(x, torch.float16) for x in rows]
    loss = call("nn.functional.triplet_margin_loss", *triplet, p=1.0, eps=0.0, reduction="none")
    expected = next(backward(loss)).expected.outputs[1]
    assert expected.values.all()
    assert passes(expected.values * [[0], [1]], expected)
    assert not passes(expected.values * [[1], [0]], expected)


def test_the_two_terms_of_a_triplet_s_gradient_are_rounded_before_they_cancel():
    op = catalogue()["nn.functional.triplet_margin_with_distance_loss"]
    derived = Combinations(op, torch.float16, True, []).named("shape=1x2x2xN+size=843+p=3.0+data=71-0")
    assert_sharp(derived)


@pytest.mark.parametrize("middle", [0.0, 3.0])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("median", (1,)),
        ("nanmedian", (1,)),
        ("masked.median", (1,)),
        ("kthvalue", (3,)),
        ("quantile", (0.5, 1)),
    ],
)
def test_each_of_three_equal_elements_may_get_the_gradient_of_their_rank(name, arguments, middle):
    x = array(np.tile([middle, -7, middle, 9, middle], (16, 1)), torch.float32)
    for rows in (1, 2, 16):
        (derived,) = backward(call(name, x.with_values(x.data[:rows]), *arguments))
        (seed,), (expected,) = derived.args[2], derived.expected.outputs
        if isinstance(derived.expected.result, tuple):
            allowed = [passes(np.outer(seed.data, np.arange(5) == n), expected) for n in range(5)]
            assert allowed == [True, False, True, False, True]


def test_second_derivatives_do_not_depend_on_which_tied_index_was_chosen():
    x = array([[5, 4, 5, 4, 1], [3, 2, 1, 7, 8]], torch.float64)
    (first,) = backward(call("mode", x), again=True)
    (second,), (tangent,) = backward(first), forward(first)
    assert list(second.expected.outputs[-1].unspecified) == [True, False]
    assert list(tangent.args[2][-1].data != 0) == [False, True]


@pytest.mark.parametrize("name", ["cumsum", "masked.cumsum"])
@pytest.mark.parametrize("repeated", [False, True])
def test_the_gradient_of_a_scan_may_round_every_step_to_16_bits(name, repeated):
    def incoming(seed):
        return seed.with_values(np.full(seed.shape, 0.462890625) if repeated else seed.data), 1

    x = Draw("scan").integers((1025, 8), torch.float16, -2, 2)  # its own scan is exact, and excuses nothing
    _, derived = first_pass(call(name, x, 0), incoming)
    (expected,), sums = derived.expected.outputs, derived.args[2][0].data.astype(np.float16)
    for row in reversed(range(1024)):
        sums[row] += sums[row + 1]
    assert passes(sums.astype(float), expected)
    assert not passes(expected.values * 0.7, expected)
    assert not passes(np.roll(expected.values, -1, 0), expected)


def test_a_lasting_maximum_may_add_its_gradients_in_16_bits():
    scan, term = call("cummax", array([9, *np.linspace(0, 1, 99)], torch.bfloat16), 0), 1.2421875
    _, derived = first_pass(scan, lambda seed: (seed.with_values(np.full(seed.shape, term)), 1))
    (expected,), total = derived.expected.outputs, torch.zeros((), dtype=torch.bfloat16)
    for _ in range(100):
        total += term
    assert passes(float(total) * (np.arange(100) == 0), expected)
    assert not passes(expected.values * 0.6, expected)


def test_the_mean_size_of_the_greatest_numbers_is_finite():
    lowest = np.finfo(np.float64).min
    with np.errstate(over="ignore"):
        assert mean_size(np.array([lowest, 0, lowest, 0, np.inf])) == -lowest / 2
