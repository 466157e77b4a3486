"""Under autocast, products run in the narrow dtype and losses in float32, whatever their operands are.

These are the operators on which PyTorch's CPU and CUDA agree. The operands are small whole numbers, so
every result is exact.
"""

from functools import partial

import numpy as np
import torch
from torch.nn import functional

from torchstone.judge import Capability, OracleKind, check_equal, check_true, dtypes, once

A, B = np.arange(32).reshape(4, 8) % 3, np.arange(32).reshape(8, 4) % 4
ROWS = np.broadcast_to(np.arange(8), (1, 1, 4, 8))

#: The function, its operands, and its result.
PRODUCTS = {
    "mm": (torch.mm, (A, B), A @ B),
    "matmul": (torch.matmul, (A[None], B), (A @ B)[None]),
    "bmm": (torch.bmm, (A[None], B[None]), (A @ B)[None]),
    "addmm": (torch.addmm, (B[0], A, B), B[0] + A @ B),
    "nn.functional.linear": (functional.linear, (A, B.T, B[0]), B[0] + A @ B),
    "nn.functional.conv2d": (
        functional.conv2d,
        (A[..., None, None], B.T[..., None, None]),
        (A @ B)[..., None, None],
    ),
    "nn.functional.scaled_dot_product_attention": (
        functional.scaled_dot_product_attention,
        (0 * ROWS, ROWS, ROWS),
        ROWS,
    ),
}


def tensors(device, operands, types):
    return [device.tensor(x, dtype) for x, dtype in zip(operands, types, strict=False)]


def product(device, narrow, function, operands, values):
    mixed = [torch.float32] * (len(operands) - 1) + [narrow]
    for types in ([torch.float32] * 3, mixed):
        with torch.autocast(device.torch.type, narrow):
            result = function(*tensors(device, operands, types))
        yield check_true(f"the result is {dtypes.name_of(narrow)}", result.dtype == narrow)
        yield check_equal("and right", result, values)


def loss(device, narrow):
    with torch.autocast(device.torch.type, narrow):
        result = functional.mse_loss(*tensors(device, (A * 150, 0 * A), [narrow] * 2), reduction="none")
    yield check_true("the result is float32", result.dtype == torch.float32)
    yield check_equal("and was computed in it", result, (A * 150) ** 2)


def switched_off(device, narrow):
    operands = tensors(device, (A, B), [torch.float32] * 2)
    with torch.autocast(device.torch.type, narrow), torch.autocast(device.torch.type, enabled=False):
        yield check_true("where it is off, nothing is cast", torch.mm(*operands).dtype == torch.float32)
    yield check_true("nor afterwards", torch.mm(*operands).dtype == torch.float32)


def double(device, narrow):
    with torch.autocast(device.torch.type, narrow):
        result = torch.mm(*tensors(device, (A, B), [torch.float64] * 2))
    yield check_true("float64 is never cast", result.dtype == torch.float64)


def backward(device, narrow):
    x, weight = tensors(device, (A, B), [torch.float32] * 2)
    for step in (1, 2):  # a cast of the weight must not be kept from one step to the next
        with torch.autocast(device.torch.type, narrow):
            result = torch.mm(x, weight.requires_grad_())
        yield check_equal("the result follows the weight", result, step * A @ B)
        (gradient,) = torch.autograd.grad(result, weight, torch.ones_like(result))
        yield check_true("the gradient has the weight's dtype", gradient.dtype == torch.float32)
        yield check_equal("and is right", gradient, A.sum(0)[:, None])
        weight.detach().copy_(device.tensor(2 * B, torch.float32))


def subcase(expect, narrow, name, check, *arguments, op="mm", using=(), needs=()):
    """Left out if the profile does not claim the operator `op`."""
    if not expect.claims.unclaimed_reason(operator=op):
        label, using = f"{dtypes.name_of(narrow)}/{name}", [narrow, torch.float32, *using]
        check = partial(check, expect.device, narrow, *arguments)
        expect.that(label, check, OracleKind.INDEPENDENT, using=using, needs=needs)


@once(needs=[Capability.AUTOCAST])
def test_autocast(expect):
    """Products run in 16 bits and losses in float32; float64 and the dtypes of gradients are left alone."""
    for narrow in dtypes.HALVES:
        for op, arguments in PRODUCTS.items():
            subcase(expect, narrow, op.rpartition(".")[2], product, *arguments, op=op)
        subcase(expect, narrow, "mse_loss", loss, op="nn.functional.mse_loss")
        subcase(expect, narrow, "switched-off", switched_off)
        subcase(expect, narrow, "float64", double, using=[torch.float64])
        subcase(expect, narrow, "backward", backward, needs=[Capability.BACKWARD])
