"""`torch.func` on polynomials in small whole numbers, whose values and derivatives are exact."""

from functools import partial

import numpy as np
import torch
from torch import func, nn

from torchstone.judge import Capability, OracleKind, check_close, check_true, exact, once, read

ROWS, W, TANGENT = np.arange(15).reshape(3, 5) % 4 - 1, np.arange(35).reshape(7, 5) % 3 - 1, np.arange(5) - 1
X = ROWS[0]
JACOBIAN = 2 * (W @ X)[:, None] * W
BACKWARD, FORWARD = Capability.BACKWARD, Capability.FORWARD_AD
#: PyTorch makes the basis of a Jacobian by filling the diagonal of zeros.
WRITES = [Capability.INPLACE, Capability.VIEWS]


def squares(x, w):
    return (w @ x) * (w @ x)


def total(x, w):
    return squares(x, w).sum()


def in_place(x, w):
    y = w.clone()
    y.t()[1].add_(w @ x)
    return y


class Product(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(7, 5, device="meta"))

    def forward(self, x):
        return nn.functional.linear(x, self.weight)


def with_weight(w, x):
    return func.functional_call(Product(), {"weight": w}, x)


#: A function of the rows, the weight and the tangent; its result; what it needs.
TRANSFORMS = {
    "grad": (lambda rows, w, t: func.grad(total)(rows[0], w), JACOBIAN.sum(0), [BACKWARD]),
    "grad-of-grad": (
        lambda rows, w, t: func.grad(lambda x: func.grad(total)(x, w) @ t)(rows[0]),
        2 * W.T @ W @ TANGENT,
        [BACKWARD, Capability.DOUBLE_BACKWARD],
    ),
    "vjp": (
        lambda rows, w, t: func.vjp(squares, rows[0], w)[1](w @ t)[0],
        W @ TANGENT @ JACOBIAN,
        [BACKWARD],
    ),
    "jvp": (
        lambda rows, w, t: func.jvp(lambda x: squares(x, w), (rows[0],), (t,))[1],
        JACOBIAN @ TANGENT,
        [FORWARD],
    ),
    "jacrev": (lambda rows, w, t: func.jacrev(squares)(rows[0], w), JACOBIAN, [BACKWARD, *WRITES]),
    "jacfwd": (lambda rows, w, t: func.jacfwd(squares)(rows[0], w), JACOBIAN, [FORWARD, *WRITES]),
    "hessian": (
        lambda rows, w, t: func.hessian(total)(rows[0], w),
        2 * W.T @ W,
        [BACKWARD, FORWARD, Capability.DOUBLE_BACKWARD, *WRITES],
    ),
    "vmap": (lambda rows, w, t: func.vmap(squares, (0, None))(rows, w), (ROWS @ W.T) ** 2, []),
    "vmap-last": (lambda rows, w, t: func.vmap(squares, (1, None), 1)(rows.t(), w), (W @ ROWS.T) ** 2, []),
    "vmap-nested": (
        lambda rows, w, t: func.vmap(func.vmap(torch.dot, (None, 0)), (0, None))(rows, w),
        ROWS @ W.T,
        [],
    ),
    "gradient-per-sample": (
        lambda rows, w, t: func.vmap(func.grad(total, 1), (0, None))(rows, w),
        2 * (ROWS @ W.T)[:, :, None] * ROWS[:, None],
        [BACKWARD],
    ),
    "functional-call": (lambda rows, w, t: with_weight(w, rows), ROWS @ W.T, []),
    "functional-call-grad": (
        lambda rows, w, t: func.grad(lambda w: with_weight(w, rows).sum())(w),
        np.tile(ROWS.sum(0), (7, 1)),
        [BACKWARD],
    ),
    "ensemble": (
        lambda rows, w, t: func.vmap(with_weight, (0, None))(torch.stack([w, w + 1]), rows),
        np.stack([ROWS @ W.T, ROWS @ (W + 1).T]),
        [],
    ),
    "functionalize": (
        lambda rows, w, t: func.functionalize(in_place)(rows[0], w),
        W + np.outer(W @ X, np.arange(5) == 1),
        WRITES,
    ),
}


def transformed(device, function, values):
    result = function(*(device.tensor(x, torch.float32) for x in (ROWS, W, TANGENT)))
    yield check_true(
        "the result is float32 on the device", result.dtype == torch.float32 and device.holds(result)
    )
    yield check_close("it is right", read(result).data, exact(values, torch.float32, signed_zeros=False))


def vmap_randomness(device):
    zeros = device.tensor(np.zeros((2, 99)), torch.float32)
    for mode in ("same", "different"):
        first, second = read(func.vmap(torch.rand_like, randomness=mode)(zeros)).data
        yield check_true(f"the rows' draws are {mode}", np.array_equal(first, second) == (mode == "same"))


@once(needs=[Capability.FUNCTION_TRANSFORMS])
def test_function_transforms(device, expect):
    """Each transform and composition gives the exact result, and `vmap` draws as its `randomness` says."""
    for name, (function, values, needs) in TRANSFORMS.items():
        check = partial(transformed, device, function, values)
        expect.that(name, check, OracleKind.INDEPENDENT, using=[torch.float32], needs=needs)
    check = partial(vmap_randomness, device)
    expect.that(
        "vmap-randomness", check, OracleKind.RELATION, using=[torch.float32], needs=[Capability.RANDOM]
    )
