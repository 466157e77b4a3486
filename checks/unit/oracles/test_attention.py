"""The attention oracles agree with mpmath, admit a flash kernel, and reject one that is slightly wrong."""

import itertools

import mpmath
import numpy as np
import pytest
import scipy.special
import torch

from torchstone.accuracy.compare import compare
from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes
from torchstone.core.arrays import array
from torchstone.operators import catalogue, reference
from torchstone.operators.attention.attention_calls import layer_call
from torchstone.operators.attention.attention_oracles import (
    multi_head_attention,
    scaled_dot_product_attention,
)
from torchstone.operators.attention.attention_steps import Bounded, softmax
from torchstone.operators.combinations import Combinations

F64 = torch.float64


def attend(query, keys, values, scale):
    with mpmath.workdps(30):
        weights = [mpmath.exp(mpmath.fdot(query, key) * scale) for key in keys]
        return [float(mpmath.fdot(weights, column) / mpmath.fsum(weights)) for column in values.T]


def test_causal_grouped_attention_agrees_with_mpmath():
    draw = Draw("causal")
    query, key, value = (draw.ordinary(shape, F64) for shape in ((4, 3, 2), (2, 5, 2), (2, 5, 3)))
    got = scaled_dot_product_attention(query, key, value, is_causal=True, scale=0.3, enable_gqa=True).values
    for head, row in np.ndindex(4, 3):
        seen = np.s_[head // 2, : row + 1]
        want = attend(query.data[head, row], key.data[seen], value.data[seen], 0.3)
        assert got[head, row] == pytest.approx(want, abs=1e-13)


def test_a_masked_row_is_zero():
    x = Draw("masked").ordinary((2, 2), torch.float32)
    with np.errstate(all="ignore"):
        expected = scaled_dot_product_attention(x, x, x, array([[0, 0], [0, 1]], torch.bool))
    assert not compare(x.with_values([[0, 0], x.data[1]]), expected)
    assert compare(x.with_values([[np.nan, np.nan], x.data[1]]), expected)


def test_a_weight_is_bounded_over_every_choice_of_uncertain_scores():
    scores, error = np.array([641.318, 632.755, 7.16]), np.array([74.4, 29.9, 0.67])
    weights = softmax(Bounded(scores, error), F64)
    for signs in itertools.product((-1, 1), repeat=3):
        possible = scipy.special.softmax(scores + error * signs)
        assert (np.abs(possible - weights.values) <= weights.error).all()


def flash(query, key, value, weight_type, keys):
    """Tiles of 16 keys with a running maximum, in float32."""
    q, k, v = (x.data.astype(np.float32) for x in (query, key, value))
    top, total, result = np.float32(-np.inf), np.float32(0), np.float32(0)
    for start in range(0, keys, 16):
        tile = slice(start, min(start + 16, keys))
        scores = q @ k[tile].T / 4
        new_top = np.maximum(top, scores.max(axis=1, keepdims=True))
        weights, shrink = np.exp(scores - new_top), np.exp(top - new_top)
        total = total * shrink + weights.sum(axis=1, keepdims=True)
        result = result * shrink + dtypes.convert(weights, weight_type).astype(np.float32) @ v[tile]
        top = new_top
    return array(result / total, query.dtype)


@pytest.mark.parametrize("dtype", [*dtypes.HALVES, torch.float32])
def test_a_flash_kernel_passes_unless_it_drops_its_tail(dtype):
    draw = Draw("flash")
    operands = [draw.ordinary((length, 16), dtype, -1.5, 1.5) for length in (8, 65, 65)]
    expected = scaled_dot_product_attention(*operands)
    assert not compare(flash(*operands, dtype, 65), expected)
    assert compare(flash(*operands, dtype, 64), expected)
    if dtype == torch.float32:
        assert compare(flash(*operands, torch.float16, 65), expected)


def test_each_head_attends_to_its_own_slice_of_the_projections():
    draw = Draw("heads")
    x, packed, bias, out = (draw.ordinary(shape, F64, -1, 1) for shape in ((3, 4), (12, 4), 12, (4, 4)))
    got, _ = multi_head_attention(x, x, x, 4, 2, packed, bias, None, None, False, 0.0, out, None)
    q, k, v = np.split(x.data @ packed.data.T + bias.data, 3, axis=1)
    for row in range(3):
        heads = [attend(q[row, head], k[:, head], v[:, head], 0.5**0.5) for head in (slice(2), slice(2, 4))]
        assert got.values[row] == pytest.approx(out.data @ np.concatenate(heads), abs=1e-13)


def test_a_flash_backward_may_sum_its_two_terms_in_different_orders():
    """For one key they are equal, so the true gradient is 0 and only their roundings are left."""
    call = combination("planes=1x8+width=128+queries=1+keys=1+scores=negative", torch.float32, gradients=True)
    (_, k, v), incoming = (x.data for x in call.origin.args), call.args[2][0].data
    terms = (incoming * v).astype(np.float32)
    slopes = (terms.cumsum(-1)[..., -1:] - terms[..., ::-1].cumsum(-1)[..., -1:]) / 128**0.5
    assert slopes.any()
    of_query = reference(call).result[0]
    assert not compare(array(slopes @ k, torch.float32), of_query)
    assert compare(array(terms[..., -1:] @ k / 128**0.5, torch.float32), of_query)


def combination(name, dtype, gradients=False):
    op = catalogue()["nn.functional.scaled_dot_product_attention"]
    return Combinations(op, dtype, gradients).named(name)


@pytest.mark.parametrize("lost", [np.s_[-1:], np.s_[:32], np.s_[1024:1056]])
def test_a_decoding_combination_shows_a_lost_tile_in_bfloat16(lost):
    call = combination("width=64+queries=1+keys=2049", torch.bfloat16)
    q, k, v = (x.data for x in call.args)

    def attended(k, v):
        return array(scipy.special.softmax(q @ k.mT / 8, axis=-1) @ v, torch.bfloat16)

    assert not compare(attended(k, v), reference(call).result)
    assert compare(attended(np.delete(k, lost, -2), np.delete(v, lost, -2)), reference(call).result)


@pytest.mark.parametrize("dtype", dtypes.HALVES)
@pytest.mark.parametrize("scores", ["peaked", "negative", "rising"])
def test_a_flash_backward_passes_unless_it_drops_its_tail(dtype, scores):
    call = combination(f"width=64+queries=33+keys=65+scores={scores}", dtype, gradients=True)
    (q, k, v), incoming = (x.data for x in call.origin.args), call.args[2][0].data

    def rounded(x):
        return dtypes.convert(x, dtype)

    weights = scipy.special.softmax(q @ k.mT / 8, axis=-1)
    offsets = (incoming * rounded(rounded(weights) @ v)).sum(-1, keepdims=True)
    slopes = rounded(weights * (incoming @ v.mT - offsets)) / 8
    of_query, of_key, _ = reference(call).result
    assert not compare(array(slopes @ k, dtype), of_query)
    assert not compare(array(slopes.mT @ q, dtype), of_key)
    assert compare(array(slopes[..., :-1] @ k[..., :-1, :], dtype), of_query)
    assert compare(array(slopes[..., :-1, :].mT @ q[..., :-1, :], dtype), of_key)


def test_the_layer_must_use_the_dropped_weights_that_it_returns():
    call = layer_call("", F64, Draw("dropout"), keys=200, dropout=0.25, average_attn_weights=False)
    expected = multi_head_attention(*call.args, **call.kwargs)
    output, weights = multi_head_attention(*call.args, **call.kwargs | {"training": False})
    dropped = array(weights.values * Draw("kept").mask(weights.shape, 0.75).data / 0.75, F64)
    assert not compare(dropped, expected.template[1])
    assert compare(array(weights.values, F64), expected.template[1])
    wrong_rate, wrong_output = expected.check(array(output.values, F64), dropped)
    assert wrong_output
    assert not wrong_rate
    wrong_rate, _ = expected.check(array(output.values, F64), array(weights.values / 0.75, F64))
    assert wrong_rate
