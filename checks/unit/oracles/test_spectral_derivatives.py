"""Derivatives of singular values admit what Jacobi's method leaves between two close ones, and no more."""

import numpy as np
import pytest
import torch

from torchstone.accuracy.compare import compare
from torchstone.catalogue.calls import Call
from torchstone.catalogue.draw import Draw
from torchstone.core.arrays import array
from torchstone.operators.families import catalogue
from torchstone.operators.gradients.gradient_oracles import backward
from torchstone.operators.linalg.matrices import Matrices


@pytest.mark.parametrize("order", [17, 65])
@pytest.mark.parametrize("name", ["linalg.svdvals", "linalg.cond"])
def test_a_backward_error_between_close_singular_values_passes(name, order):
    a = Matrices(Draw("jacobi"), torch.float32, (), order, order).general()
    (derived,) = backward(catalogue()[name].bind(Call("call", a)))
    (expected,), (seed,) = derived.expected.outputs, derived.args[2]
    u, s, vh = np.linalg.svd(a.data)
    first = np.argmax(np.abs(np.diff(seed.data) / np.diff(s))) if name == "linalg.svdvals" else order - 2
    coupling = s[0] * (np.outer(u[:, first], vh[first + 1]) + np.outer(u[:, first + 1], vh[first]))

    def passes(roundings):
        moved = torch.tensor(a.data + roundings * 2.0**-23 * coupling, requires_grad=True)
        getattr(torch.linalg, name.removeprefix("linalg."))(moved).backward(torch.tensor(seed.data))
        return not compare(array(moved.grad.numpy(), torch.float32), expected)

    assert passes(order / 4)
    assert not passes(2**13)
    assert compare(array(expected.values * 1.01, torch.float32), expected)
