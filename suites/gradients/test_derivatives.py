"""Derivatives agree with a double-precision reference that finite differences have checked."""

import torch

from torchstone.judge import (
    Capability,
    Level,
    backward,
    backward_of_rows,
    dtypes,
    forward,
    ids,
    layouts,
    operators,
    reference,
    variants,
)
from torchstone.support.sampled_calls import combinations

# PyTorch lacks the complex32 kernels that most backward formulas call.
FIRST_ORDER = (*dtypes.FLOATS, torch.complex64, torch.complex128)
SINGLE = (torch.float32, torch.complex64)
SECOND_ORDER = (torch.float32, torch.float64, torch.complex128)


def differentiable(*flags, among=FIRST_ORDER):
    """Where OpInfo has all these `supports_…` flags."""
    return lambda op, dtype: dtype in among and op.has_derivatives(dtype, *flags)


def expect_all(expect, calls):
    for call in calls:
        expect(call).matches(reference(call))


@operators(where=differentiable(), smoke=[torch.float32], needs=[Capability.BACKWARD])
def test_backward(op, dtype, expect):
    """Gradients are right for all inputs together, and for each alone.

    They are also taken twice, of the in-place form, with other scalars, from one result of several, and from
    an incoming gradient with a NaN or a stride of 0.
    """
    for call in op.calls("typical", dtype):
        expect_all(expect, backward(call, thorough=True, sharpened=True, recurring=True))
        if dtype == torch.float32 and (others := list(variants.nearby_scalars(call))):
            expect_all(expect, backward(others[-1]))


@operators(where=differentiable(), needs=[Capability.BACKWARD, Capability.VIEWS])
def test_backward_layouts(op, dtype, expect):
    """Gradients are right with each layout on the operands, on the incoming gradient, and on both.

    Some dtypes get only two layouts, on both.
    """
    thorough = dtype in (*SINGLE, torch.bfloat16)
    chosen = layouts.WRITABLE if thorough else (layouts.MISALIGNED, layouts.STRIDED)
    for index, call in enumerate(op.calls("typical", dtype)):
        for derived in backward(call, recurring=True):
            apart = {"operands": call.operands, "incoming": derived.args[2]} if thorough and not index else {}
            for layout in chosen:
                expect_all(expect, variants.uniformly(derived, layout))
                for name, varied in apart.items():
                    expect_all(
                        expect,
                        variants.laid_out(derived, f"{name}={layout.name}", dict.fromkeys(varied, layout)),
                    )


@operators(having="batched", where=differentiable(), needs=[Capability.BACKWARD])
def test_backward_rows(op, dtype, expect):
    """Gradients are right for more than 2^17 elements in independent rows.

    So is that of a weight which hundreds of rows share.
    """
    for call in op.calls("batched", dtype):
        expect_all(expect, backward_of_rows(call))


@operators(having="sizes", where=differentiable(), prefer=SINGLE, needs=[Capability.BACKWARD])
def test_backward_sizes(op, dtype, expect):
    """Gradients are right at every small size, and at one in four of those that cost much.

    `backward-large` has the others.
    """
    for call in op.calls("sizes", dtype):
        if not is_costly(op, call):
            expect_all(expect, backward(call, sharpened=True))


@operators(
    having="sizes", where=differentiable(), prefer=SINGLE, level=Level.FULL, needs=[Capability.BACKWARD]
)
def test_backward_large(op, dtype, expect):
    """Gradients are right at every size. Most operators have some that `backward-sizes` leaves out."""
    for call in op.calls("sizes", dtype):
        expect_all(expect, backward(call, sharpened=True))


@operators(having="model-sizes", where=differentiable(), prefer=[torch.float32], needs=[Capability.BACKWARD])
def test_backward_model_sizes(op, dtype, expect):
    """Gradients are right for the calls of `ops/model-sizes`."""
    for call in op.calls("model-sizes", dtype):
        expect_all(expect, backward(call))


def is_costly(op, call):
    return sum(operand.size for operand in call.operands) > 5000 and ids.seed(op, call.label) % 4


@operators(having="arguments", where=differentiable(), prefer=SINGLE, needs=[Capability.BACKWARD])
def test_backward_arguments(op, dtype, expect):
    """Backward honours each keyword, and reduces what was broadcast."""
    for call in op.calls("arguments", dtype):
        expect_all(expect, backward(call, sharpened=True))


@operators(where=differentiable(), needs=[Capability.BACKWARD])
def test_combinations(op, dtype, expect):
    """Gradients are right for the pairs and triples of `ops/combinations`, whichever inputs need one."""
    expect_all(expect, combinations(op, dtype, expect, gradients=True))


@operators(
    where=differentiable("gradgrad", among=SECOND_ORDER),
    needs=[Capability.BACKWARD, Capability.DOUBLE_BACKWARD],
)
def test_double_backward(op, dtype, expect):
    """The gradients of a backward pass are right."""
    for call in op.calls("typical", dtype):
        for first in backward(call, again=True, recurring=True):
            expect_all(expect, backward(first))


@operators(where=differentiable("forward_ad", among=SECOND_ORDER), needs=[Capability.FORWARD_AD])
def test_forward_mode(op, dtype, expect):
    """Forward-mode derivatives are right."""
    for call in op.calls("typical", dtype):
        expect_all(expect, forward(call, recurring=True))


@operators(
    where=differentiable("fwgrad_bwgrad"),
    prefer=[torch.float64, torch.float32],
    needs=[Capability.FORWARD_AD, Capability.BACKWARD, Capability.DOUBLE_BACKWARD],
)
def test_forward_over_backward(op, dtype, expect):
    """The forward-mode derivatives of a backward pass are right."""
    for call in op.calls("typical", dtype):
        for first in backward(call, again=True, recurring=True):
            expect_all(expect, forward(first))


@operators(
    where=differentiable("forward_ad"),
    prefer=[torch.float64, torch.float32],
    needs=[Capability.FORWARD_AD, Capability.FUNCTION_TRANSFORMS],
)
def test_double_forward(op, dtype, expect):
    """The forward-mode derivatives of forward-mode derivatives are right."""
    for call in op.calls("typical", dtype):
        for first in forward(call, nested=True, recurring=True):
            expect_all(expect, forward(first, nested=True))
