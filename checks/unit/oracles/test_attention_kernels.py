"""The oracles of fused attention, the encoder's fast path and the recurrent cells."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from torchstone.accuracy.compare import compare
from torchstone.catalogue.draw import Draw
from torchstone.core.arrays import Array, array, leaves, map_leaves
from torchstone.operators import Call, Expected, catalogue, reference
from torchstone.operators.attention import encoder_kernel_calls as encoder
from torchstone.operators.attention.attention_entries import ENTRIES
from torchstone.operators.attention.attention_kernel_operands import Setting, fused_call
from torchstone.operators.attention.attention_problem import BOTTOM_RIGHT, TOP_LEFT, Problem
from torchstone.operators.combinations import Combinations
from torchstone.operators.recurrent import cell_kernel_calls as cells

F64, BF16 = torch.float64, torch.bfloat16
FLASH, FLASH_BACKWARD = "aten._flash_attention_forward", "aten._flash_attention_backward"
EFFICIENT, EFFICIENT_BACKWARD = "aten._efficient_attention_forward", "aten._efficient_attention_backward"


def operator(name):
    return catalogue().get(name) or pytest.skip("this torch lacks the overload")


def fused(name, dtype=BF16, **setting):
    op = operator(name)
    return op.bind(fused_call("", op, dtype, Draw(name), Setting(width=8, **setting)))


def changed(call, **keywords):
    return call.op.bind(Call("", *call.args, **call.kwargs | keywords))


def double(x):
    return torch.tensor(x.data, dtype=F64, requires_grad=True)


def assert_values(expected, tensors):
    for want, got in zip(expected, tensors, strict=True):
        np.testing.assert_allclose(want.values, got.detach().numpy(), atol=1e-11)


def refuses(call, other):
    """Whether the true results of `other` would fail as those of `call`."""
    pairs = zip(reference(call).outputs, reference(other).outputs, strict=True)
    return any(
        compare(array(got.values, got.dtype), want) for want, got in pairs if isinstance(want, Expected)
    )


def by_rows(query, key, value, starts, key_starts, lengths, left, right):
    """Packed attention with a bottom-right diagonal, one query and head at a time."""
    results, statistics, group = [], [], query.shape[1] // key.shape[1]
    for (start, end), first, length in zip(itertools.pairwise(starts), key_starts, lengths, strict=False):
        for row, head in itertools.product(range(start, end), range(query.shape[1])):
            diagonal = length - (end - row)
            seen = [first + n for n in range(length) if diagonal - left <= n <= diagonal + right]
            scores = key[seen, head // group] @ query[row, head] * 0.3
            results.append(scores.softmax(0) @ value[seen, head // group])
            statistics.append(scores.logsumexp(0))
    return torch.stack(results).view(query.shape), torch.stack(statistics).view(query.shape[:2]).T


@pytest.mark.parametrize("packing", ["packed", "slots", "paged"])
def test_packed_windows_agree_with_a_loop(packing):
    call = fused(FLASH, batch=3, group=2, keys=11, scale=0.3, window=(2, 1), packing=packing)
    if packing == "paged" and "block_table" not in call.kwargs:
        pytest.skip("this torch has no pages")
    (query, key, value), given = map(double, call.args), call.kwargs
    key_starts = given["cum_seq_k"].data
    lengths = np.diff(key_starts) if packing == "packed" else given["seqused_k"].data
    if packing == "paged":
        key_starts, key, value = (
            given["block_table"].data[:, 0] * key.shape[1],
            key.flatten(0, 1),
            value.flatten(0, 1),
        )
    assert_values(
        reference(call).result, by_rows(query, key, value, given["cum_seq_q"].data, key_starts, lengths, 2, 1)
    )


def test_packed_gradients_agree_with_autograd():
    call = fused(FLASH_BACKWARD, batch=3, group=2, keys=11, scale=0.3, window=(2, 1), packing="packed")
    (grad, *operands), starts = map(double, call.args), [call.kwargs[f"cum_seq_{x}"].data for x in "qk"]
    result, _ = by_rows(*operands, *starts, np.diff(starts[1]), 2, 1)
    assert_values(reference(call).result, torch.autograd.grad(result, operands, grad))


@pytest.mark.parametrize(("causal", "diagonal"), [(TOP_LEFT, 0), (BOTTOM_RIGHT, 2)])
def test_the_gradient_of_a_bias_agrees_with_autograd(causal, diagonal):
    call = fused(EFFICIENT_BACKWARD, torch.float32, bias="finite", causal=causal, value_width=16)
    grad, *operands = map(double, (*call.args, call.kwargs["bias"]))
    mask = operands[3].masked_fill(torch.ones(5, 7).tril(diagonal) == 0, -torch.inf)
    result = F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in operands[:3]), mask).transpose(1, 2)
    assert_values(reference(call).result, torch.autograd.grad(result, operands, grad))


@pytest.mark.parametrize(
    ("name", "setting", "mistake"),
    [
        (FLASH, {"window": (2, 1)}, {"window_size_left": 3}),
        (FLASH, {"window": (2, 1)}, {"window_size_right": None}),
        (FLASH, {"packing": "slots"}, {"seqused_k": None}),
        (FLASH_BACKWARD, {"scale": 0.3}, {"scale": None}),
        (FLASH_BACKWARD, {"window": (2, 1)}, {"window_size_left": 3}),
        (EFFICIENT, {"causal": BOTTOM_RIGHT}, {"custom_mask_type": TOP_LEFT}),
        (EFFICIENT, {"causal": TOP_LEFT, "window": (2, 0)}, {"window_size": 4}),
        (EFFICIENT_BACKWARD, {"bias": "finite"}, {"bias": None}),
    ],
)
def test_an_ignored_argument_is_refused(name, setting, mistake):
    call = fused(name, **setting)
    assert not refuses(call, call)
    assert refuses(call, changed(call, **mistake))


def test_a_logsumexp_in_base_two_is_refused():
    expected = reference(fused(FLASH)).result[1]
    assert compare(array(expected.values / np.log(2), expected.dtype), expected)


@pytest.mark.parametrize("name", ENTRIES)
def test_calls_are_valid_and_results_have_the_shapes_of_the_meta_kernel(name):
    op, entry = operator(name), ENTRIES[name]

    def meta(x):
        return torch.empty(x.shape, dtype=x.dtype, device="meta") if isinstance(x, Array) else x

    def described(tree):
        return [(tuple(x.shape), x.dtype) if hasattr(x, "shape") else x for x in leaves(tree)]

    for call in itertools.islice(Combinations(op, BF16).covering(), 12):
        args, kwargs = map_leaves(meta, (call.args, call.kwargs))
        if name != EFFICIENT_BACKWARD:  # its Meta kernel lacks a parameter of the schema, and raises
            assert described(call.function(*args, **kwargs)) == described(reference(call).result), call.label
        if not entry.defines_blind_rows:
            assert np.isfinite(Problem(entry, *call.args[-3:], call.kwargs).bias).any(axis=-1).all(), (
                call.label
            )
        for x in (x for x in call.operands if x.dtype == BF16 and entry.kernel in ("flash", "efficient")):
            *outer, last = x.layout.strides(x.shape)
            assert last == 1
            assert not any(step % 8 for step in (*outer, x.layout.offset)), call.label


def test_the_encoder_layer_agrees_with_its_parts_and_needs_each_flag():
    op = operator(encoder.ENCODER)

    def layer(**options):
        options = {"mask_type": encoder.PADDING, "eps": 0.1} | options
        return op.bind(encoder.encoder_call("", op, torch.float32, Draw("layer"), **options))

    call = layer()
    module = torch.nn.TransformerEncoderLayer(
        6, 2, 7, 0.0, "gelu", 0.1, batch_first=True, norm_first=True, dtype=F64
    )
    parts = module.self_attn, module.norm1, module.norm2, module.linear1, module.linear2
    source, *parameters, mask = call.operands
    for parameter, given in zip((x for part in parts for x in part.parameters()), parameters, strict=True):
        parameter.data = torch.tensor(given.data)
    assert_values(
        [reference(call).result], [module(double(source), src_key_padding_mask=torch.tensor(mask.data))]
    )
    for mistake in ({"flags": (False, True)}, {"flags": (True, False)}, {"eps": 1e-5}, {"mask_type": None}):
        assert refuses(call, layer(**mistake)), mistake


def cell_by_autograd(call, count):
    """PyTorch's own cell, whose weights pick the gates out of its input and add those of the state."""
    inputs, hidden, state, input_bias, hidden_bias = operands = list(map(double, call.args))
    size, identity = state.shape[1], torch.eye(count * state.shape[1], dtype=F64)
    rows = []
    for x, h, s in zip(inputs, hidden, state, strict=True):
        weights = identity, torch.zeros(count * size, size, dtype=F64), input_bias, hidden_bias + h
        cell = (
            torch.lstm_cell(x[None], (s[None], s[None]), *weights)
            if count == 4
            else [torch.gru_cell(x[None], s[None], *weights)]
        )
        rows.append(cell)
    return operands, [torch.cat(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize(
    ("forward", "backward", "count", "order"),
    [(cells.LSTM, cells.LSTM_BACKWARD, 4, (0, 2, 3)), (cells.GRU, cells.GRU_BACKWARD, 3, range(5))],
)
def test_cells_agree_with_autograd_and_need_their_biases(forward, backward, count, order):
    op = operator(backward)
    call = op.bind(cells.cell_call("", op, BF16, Draw("cell"), 3, 5))
    ahead = operator(forward).bind(Call("", *call.args))
    operands, results = cell_by_autograd(call, count)
    assert_values(reference(ahead).outputs, results)
    gradients = torch.autograd.grad(results, operands, [double(x) for x in call.operands[5:]])
    assert_values(reference(call).result, [gradients[index] for index in order])
    assert refuses(ahead, ahead.op.bind(Call("", *call.args[:3])))
    assert refuses(call, op.bind(Call("", *call.args[:3], **call.kwargs)))
