"""The derivatives of glu, a·σ(b). A kernel may round each step to the dtype, as the CPU's do."""

import numpy as np

from torchstone.operators import Array, Expected, Step, oracle
from torchstone.operators.activations.backward_kernel_oracles import SOURCE, sigmoid, with_own_error


def _whole(x: Array) -> Step:
    return Step.of(x.data, x.dtype)


def _halves(x: Array, dim: int) -> list[Step]:
    """With `dim` last."""
    return [Step.of(half, x.dtype) for half in np.split(np.moveaxis(x.data, dim, -1), 2, -1)]


def _last(x: Array, dim: int) -> Step:
    return _whole(x).moved(lambda data: np.moveaxis(data, dim, -1))


def _gated(x: Array, dim: int) -> tuple[Step, Step]:
    a, b = _halves(x, dim)
    return a, sigmoid(b.widened()).to(x.dtype)


def _result(dim: int, *parts: Step) -> Expected:
    return Step.joined(parts).moved(lambda data: np.moveaxis(data, -1, dim)).expected(SOURCE)


@oracle("aten.glu_backward")
def glu_backward(grad: Array, x: Array, dim: int) -> Expected:
    (a, gate), incoming = _gated(x, dim), _last(grad, dim)
    halves = gate * incoming, (1 - gate) * gate * a * incoming
    return _result(dim, *(with_own_error(half, incoming.value * (1 + np.abs(a.value))) for half in halves))


@oracle("aten.glu_jvp")
def glu_jvp(glu: Array, x: Array, dx: Array, dim: int) -> Expected:
    """The saved result may be used, or computed again."""
    (a, gate), (da, db) = _gated(x, dim), _halves(dx, dim)
    saved, again = (_result(dim, da * gate + y * (db - gate * db)) for y in (_last(glu, dim), a * gate))
    return saved.or_else(again)


@oracle("aten.glu_backward_jvp")
def glu_backward_jvp(grad_x: Array, grad: Array, x: Array, dgrad: Array, dx: Array, dim: int) -> Expected:
    """The first half of `grad_x` is grad·σ(b), which may be used or computed again."""
    (a, gate), (da, db) = _gated(x, dim), _halves(dx, dim)
    glu, opening = a * gate, db - db * gate

    def tangent(grad_a: Step) -> Expected:
        first = _last(dgrad, dim) * gate + grad_a * opening
        return _result(dim, first, first * (a - glu) + grad_a * (da - da * gate - glu * opening))

    return tangent(_halves(grad_x, dim)[0]).or_else(tangent(_last(grad, dim) * gate))
