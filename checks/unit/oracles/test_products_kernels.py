"""The oracles of products that only ATen has agree with plain formulas, and refuse plausible mistakes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from torchstone.accuracy.compare import compare
from torchstone.core import dtypes
from torchstone.operators import Array, array, catalogue, leaves, map_leaves, reference
from torchstone.operators.products import product_kernel_oracles, quantized_kernel_oracles

BF16, F8 = torch.bfloat16, torch.float8_e4m3fn


def accepts(expected, values):
    with np.errstate(all="ignore"):
        return not compare(array(np.asarray(values), expected.dtype), expected)


def typical(name, dtype):
    """Each call's arguments, with float64 or integer tensors, and what is expected of it."""

    def tensor(x):
        return torch.from_numpy(x.data.copy()) if isinstance(x, Array) else x

    for call in catalogue()[f"aten.{name}"].calls("typical", dtype):
        yield map_leaves(tensor, call.args), call.kwargs, reference(call).result


@pytest.mark.parametrize("name", ["mm", "addmm", "bmm", "baddbmm"])
@pytest.mark.parametrize("dtype", dtypes.HALVES, ids=dtypes.name_of)
def test_a_wide_result_is_not_rounded_to_the_factors_dtype(name, dtype):
    (*operands, _), scalars, expected = next(typical(f"{name}.dtype", dtype))
    true = getattr(torch, name)(*operands, **scalars)
    assert expected.dtype == torch.float32
    assert accepts(expected, true)
    assert not accepts(expected, true.to(dtype).double())
    assert not scalars or not accepts(expected, getattr(torch, name)(*operands))


def test_either_gelu_is_accepted_and_no_other_activation():
    operands, options, expected = next(typical("_addmm_activation", torch.float32))
    z = torch.addmm(*operands, beta=options["beta"], alpha=options["alpha"])
    assert accepts(expected, F.gelu(z))
    assert accepts(expected, F.gelu(z, approximate="tanh"))
    assert not any(accepts(expected, x) for x in (z, z.relu(), z * torch.sigmoid(1.702 * z)))


def test_linear_backward_is_the_derivative():
    (x, grad, weight, _), _, expected = next(typical("linear_backward", torch.float32))
    inputs = [z.requires_grad_() for z in (x, weight, torch.zeros(len(weight), dtype=torch.float64))]
    assert all(map(accepts, expected, torch.autograd.grad(F.linear(*inputs), inputs, grad)))
    operands = (array(z.detach().numpy(), torch.float32) for z in (x, grad, weight))
    assert product_kernel_oracles.linear_backward(*operands, [False, False, True])[:2] == (None, None)


def test_a_linear_combination_needs_every_term():
    (x, coefficients), _, expected = next(typical("_compute_linear_combination", BF16))
    parts = [coefficients[:, j, None, None, None] * x[j] for j in range(len(x))]
    assert accepts(expected, sum(parts))
    assert not accepts(expected, sum(parts[1:]))


def test_only_what_cublas_may_refuse_may_be_refused():
    (call,) = catalogue()["aten._int_mm"].calls("typical", torch.int8)
    a, b = call.args
    assert accepts(reference(call).result, a.data.astype(np.int64) @ b.data)
    assert not reference(call).result.may_be_refused
    assert quantized_kernel_oracles.int_mm(a.with_values(a.data[:16]), b).may_be_refused
    assert quantized_kernel_oracles.int_mm(a, array(b.data, torch.int8)).may_be_refused


@pytest.mark.parametrize("dtype", [BF16, torch.float32], ids=dtypes.name_of)
def test_int8_weights_may_be_scaled_first_or_last(dtype):
    for (x, weight, scales), _, expected in typical("_weight_int8pack_mm", dtype):
        assert accepts(expected, x @ (weight * scales[:, None]).to(dtype).double().T)
        assert accepts(expected, (x @ weight.double().T).to(dtype) * scales)
        assert not accepts(expected, x[:, 1:] @ weight[:, 1:].double().T * scales)
        assert not accepts(expected, x @ weight.double().T * scales.roll(1))


@pytest.mark.parametrize("dtype", [BF16, torch.float32], ids=dtypes.name_of)
def test_int4_weights_have_an_order_a_centre_and_an_offset(dtype):
    for (x, pairs, _, group, scales), _, expected in typical("_weight_int4pack_mm", dtype):
        k = torch.arange(x.shape[1])
        codes = torch.where(k % 2 == 0, pairs[:, k // 2] // 16, pairs[:, k // 2] % 16).double()
        scale, offset = scales[k // group].permute(2, 1, 0)
        assert accepts(expected, x @ ((codes - 8) * scale + offset).to(dtype).double().T)
        for wrong in (
            (codes[:, k ^ 1] - 8) * scale + offset,
            (codes - 7) * scale + offset,
            (codes - 8) * scale,
        ):
            assert not accepts(expected, x @ wrong.T)


def test_int4_words_start_at_their_lowest_bits():
    for (x, words, group, scales, zeros), _, expected in typical(
        "_weight_int4pack_mm_with_scales_and_zeros", BF16
    ):
        k = torch.arange(x.shape[1])
        codes = words[:, k // 8].long() // 16 ** (k % 8) % 16
        assert accepts(expected, x @ ((codes.T - zeros[k // group]) * scales[k // group]))
        assert not accepts(expected, x @ ((codes.T - 8) * scales[k // group]))


def by_masks(a, b, offs, rows=None, columns=None):
    """Each group's product of whole operands, in which other groups' lines are zeroed."""
    count = len(a if offs is None else offs)
    ends, results = [0, *([] if offs is None else offs)], []
    for group in range(count):
        left, right = (x[group] if x.ndim == 3 else x for x in (a, b))
        if offs is not None:
            line = torch.arange(len(a) if b.ndim == 3 else b.shape[a.ndim - 2])
            mask = (ends[group] <= line) & (line < ends[group + 1])
            left = left * (mask[:, None] if b.ndim == 3 else mask if a.ndim == 2 else 1)
            right = right * (mask if a.ndim == 3 else 1)
        result = left @ right
        if rows is not None:
            m, n = result.shape
            own = (x.reshape(-1, size).expand(count, size)[group] for x, size in ((rows, m), (columns, n)))
            result = result * torch.outer(*own)
        results.append(result)
    return torch.stack(results) if a.ndim == b.ndim else sum(results)


def test_groups_end_at_their_offsets():
    for (a, b, offs), _, expected in typical("_grouped_mm", BF16):
        assert accepts(expected, by_masks(a, b, offs))
        assert offs is None or not accepts(expected, by_masks(a, b, offs - 1))


def test_scaled_groups_have_their_own_scales():
    for (a, b, rows, columns, offs), _, expected in typical("_scaled_grouped_mm", F8):
        assert accepts(expected, by_masks(a, b, offs, rows, columns))
        assert not accepts(expected, by_masks(a, b, offs, rows.flip(0), columns))
        assert not accepts(expected, by_masks(a, b, offs, rows, columns.flip(0)))


def by_blocks(a, b, rows, columns):
    """`rows` and `columns` have a scale for each line and block."""
    parts = zip(a.chunk(rows.shape[1], 1), b.chunk(rows.shape[1]), rows.T, columns.T, strict=True)
    return sum(left @ right * torch.outer(row, column) for left, right, row, column in parts)


def test_each_block_has_its_scale():
    for (a, b, *scales, _, _, _), _, expected in typical("_scaled_mm.blockwise", F8):
        pairs = zip((scales[0], scales[1].T), (a, b.T), strict=True)
        rows, columns = (x.repeat_interleave(len(lines) // len(x), 0) for x, lines in pairs)
        assert accepts(expected, by_blocks(a, b, rows, columns))
        assert not accepts(expected, by_blocks(a, b, rows, columns.flip(1)))


def test_mx_scales_are_swizzled_as_pytorchs_own_tests_do():
    from torch.testing._internal.common_quantized import to_blocked

    def plain(swizzled, lines):
        places = to_blocked(1 + torch.arange(lines * 8).reshape(lines, 8))
        exponents = torch.zeros(1 + lines * 8, dtype=torch.float64)
        exponents[places] = swizzled.double()
        return 2 ** (exponents[1:].reshape(lines, 8) - 127)

    (a, b, (scale_a,), _, _, (scale_b,), *_), _, expected = next(typical("_scaled_mm_v2.mx", F8))
    rows, columns = plain(scale_a, len(a)), plain(scale_b, b.shape[1])
    assert accepts(expected, by_blocks(a, b, rows, columns))
    assert not accepts(expected, by_blocks(a, b, rows.roll(32, 0), columns))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, BF16) for name in ("mm.dtype", "bmm.dtype", "linear_backward")),
        ("_weight_int4pack_mm_with_scales_and_zeros", BF16),
        *((name, F8) for name in ("_scaled_grouped_mm", "_scaled_mm.blockwise", "_scaled_mm_v2.blockwise")),
        ("_scaled_mm_v2.mx", F8),
    ],
    ids=str,
)
def test_the_meta_kernel_takes_the_calls_and_agrees(name, dtype):
    def meta(x):
        if not isinstance(x, Array):
            return x
        return torch.empty_strided(x.shape, x.layout.strides(x.shape), dtype=x.dtype, device="meta")

    for call in catalogue()[f"aten.{name}"].calls("typical", dtype):
        with torch._subclasses.FakeTensorMode():
            results = leaves(call.function(*map_leaves(meta, call.args), **call.kwargs))
        assert [(x.shape, x.dtype) for x in results] == [(x.shape, x.dtype) for x in reference(call).outputs]
