"""Every operator gives the oracle's results, and leaves its inputs alone."""

import torch

from torchstone.judge import (
    Level,
    dtypes,
    keeping_nan,
    layouts,
    operators,
    reference,
    variants,
    with_outliers,
)


@operators(level=Level.SMOKE)
def test_typical(op, dtype, expect):
    """Results are right for ordinary values at moderate sizes, with each keyword away from its default."""
    for call in op.calls("typical", dtype):
        expect(call).matches(reference(call))


@operators(where=lambda op, dtype: not op.aten)
def test_samples(op, dtype, expect):
    """Results are right for the sample inputs of PyTorch's own tests."""
    for call in op.samples(dtype):
        expect(call).matches(reference(call))


@operators(where=lambda op, dtype: op.info.reference_inputs_func is not None, level=Level.FULL)
def test_reference_samples(op, dtype, expect):
    """Results are right for the reference inputs of PyTorch's own tests."""
    for call in op.reference_samples(dtype):
        expect(call).matches(reference(call))


@operators(having="values")
def test_values(op, dtype, expect):
    """Results are right for special values and at every magnitude.

    Operands are dense and strided, which kernels vectorise differently.
    """
    for call in op.calls("values", dtype):
        for variant in (call, *variants.uniformly(call, layouts.STRIDED)):
            expect(variant).matches(reference(variant))


@operators(
    where=lambda op, dtype: (
        not (op.traits.elementwise or op.traits.random)
        and (dtypes.is_inexact(dtype) or dtype in (torch.int32, torch.int64))
    )
)
def test_outliers(op, dtype, expect):
    """Each overload and keyword is right with a NaN in each operand, or integers that no float holds."""
    for axis in ("typical", "arguments"):
        for call in op.calls(axis, dtype):
            for variant in with_outliers(call.variant("", label=f"{axis}/{call.label}")):
                expect(variant).matches(keeping_nan(variant))


@operators(having="every-value")
def test_every_value(op, dtype, expect):
    """Results are right for all inputs that a narrow dtype has."""
    for call in op.calls("every-value", dtype):
        expect(call).matches(reference(call))


@operators(having="sizes")
def test_sizes(op, dtype, expect):
    """Results are right for empty and 0-dim operands, high ranks, vector tails and thresholds.

    Each call is also made in one other layout or form.
    """
    for call in op.calls("sizes", dtype):
        for variant in (call, *variants.one_variant(call, reference(call))):
            expect(variant).matches(reference(variant))


@operators(having="arguments")
def test_arguments(op, dtype, expect):
    """Results are right with scalars for tensors, mixed dtypes, broadcasting and keywords.

    Each call is also made in one other layout or form.
    """
    for call in op.calls("arguments", dtype):
        for variant in (
            call,
            *variants.one_variant(call, reference(call)),
            *variants.onto_itself(call, reference(call)),
        ):
            expect(variant).matches(reference(variant))


@operators()
def test_state(op, dtype, expect):
    """Earlier calls leave no trace: the same call follows with nearby scalars, and on new data."""
    for call, other in zip(op.calls("typical", dtype), op.calls("typical", dtype, "again"), strict=False):
        for variant in (call, *variants.nearby_scalars(call), other.variant("new-data")):
            expect(variant).matches(reference(variant))
