"""Results stay right at sizes where kernels split their work, and where narrow indices overflow."""

import torch

from torchstone.judge import Level, dtypes, operators, reference, variants

# Integers come later, since most operators would copy them into a wide type first.
LEANEST_FIRST = (*reversed(dtypes.HALVES), torch.uint8, torch.int8, torch.bool, torch.float32)


def expect_repeated_rows(op, dtype, expect, elements):
    """Rows that are independent give the same results however many there are."""
    for call in op.calls("batched", dtype):
        expect(variants.repeated(call, reference(call), elements)).matches(reference(call))


@operators(having="batched")
def test_many_rows(op, dtype, expect):
    """Results are right for more than 2^17 elements, and for more rows than a GPU's grid has along y or z."""
    expect_repeated_rows(op, dtype, expect, 2**17)
    if dtype == torch.float32 and not op.traits.elementwise:
        for call in op.calls("batched", dtype):
            for variant in variants.with_rows(call, reference(call), 2**16, most_elements=2**24):
                expect(variant).matches(reference(call))


@operators(having="large-matrices", prefer=[torch.float32])
def test_large_matrices(op, dtype, expect):
    """A decomposition or a solver is right past the orders at which libraries change their method."""
    for call in op.calls("large-matrices", dtype):
        expect(call).matches(reference(call))


@operators(having="model-sizes", where=lambda op, dtype: dtype in (torch.float32, *dtypes.HALVES))
def test_model_sizes(op, dtype, expect):
    """Results are right at sizes of real models that cost more than a call of `combinations` may."""
    for call in op.calls("model-sizes", dtype):
        expect(call).matches(reference(call))


@operators(having="batched", prefer=(torch.float32, *dtypes.ALL), level=Level.FULL)
def test_large(op, dtype, expect):
    """Results are right for more than 2^24 elements, which a float32 cannot count."""
    expect_repeated_rows(op, dtype, expect, 2**24)


@operators(having="batched", prefer=LEANEST_FIRST, level=Level.FULL, alone=True, timeout_factor=60)
def test_huge(op, dtype, expect):
    """Results are right with more than 2^31 elements in an operand or a result, which no int32 can index."""
    expect_repeated_rows(op, dtype, expect, 2**31)


@operators(having="long", level=Level.FULL)
def test_long(op, dtype, expect):
    """One reduction, scan or sort over more than 2^24 elements gives the right result."""
    for call in op.calls("long", dtype):
        expect(call).matches(reference(call))
