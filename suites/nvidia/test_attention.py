"""Each attention kernel is right by itself. Left alone, PyTorch would only ever choose the fastest."""

from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from torchstone.judge import Capability, backward, dtypes, operators, reference
from torchstone.support import nvidia

#: Of the sizes, those whose gradients are taken too: around one tile, and in the usual widths.
DIFFERENTIATED = ("causal=64", "causal=65", "keys=129", "width=64", "width=128")


def attention(*types):
    return operators(
        where=lambda op, dtype: op.name == "nn.functional.scaled_dot_product_attention" and dtype in types,
        devices=("cuda",),
        timeout_factor=3,
    )


def expect_kernel(kernel, op, dtype, device, expect):
    calls = [(axis, call) for axis in ("typical", "sizes") for call in op.calls(axis, dtype)]
    # PyTorch answers for an empty operand before it chooses a kernel.
    calls = [(axis, call) for axis, call in calls if all(x.size for x in call.operands)]
    if not (
        taken := [(axis, call) for axis, call in calls if nvidia.supports_attention(kernel, call, device)]
    ):
        expect.unverified(f"PyTorch does not offer {kernel.name} in this dtype on this GPU")
    gradients = not expect.claims.unclaimed_reason(needs=[Capability.BACKWARD])
    for axis, call in taken:
        wanted = gradients and (axis == "typical" or call.label in DIFFERENTIATED)
        passes = [call]
        if wanted and nvidia.supports_attention(kernel, call, device, backward=True):
            passes += backward(call.variant("backward"))
        for each in passes:
            expect(nvidia.with_settings(each, partial(sdpa_kernel, kernel))).matches(reference(each))


@attention(*dtypes.FLOATS)
def test_math_attention(op, dtype, device, expect):
    """The math kernel gives the right results and gradients wherever PyTorch offers it."""
    expect_kernel(SDPBackend.MATH, op, dtype, device, expect)


@attention(*dtypes.HALVES)
def test_flash_attention(op, dtype, device, expect):
    """FlashAttention gives the right results and gradients wherever PyTorch offers it."""
    expect_kernel(SDPBackend.FLASH_ATTENTION, op, dtype, device, expect)


@attention(*dtypes.HALVES, torch.float32)
def test_efficient_attention(op, dtype, device, expect):
    """The memory-efficient kernel gives the right results and gradients wherever PyTorch offers it."""
    expect_kernel(SDPBackend.EFFICIENT_ATTENTION, op, dtype, device, expect)


@attention(*dtypes.HALVES)
def test_cudnn_attention(op, dtype, device, expect):
    """cuDNN's kernel gives the right results and gradients wherever PyTorch offers it."""
    expect_kernel(SDPBackend.CUDNN_ATTENTION, op, dtype, device, expect)
