"""QR factorisations and products of Householder reflectors."""

import numpy as np

from torchstone.operators import Array, Data, Expected, Satisfies, anything, check_true, oracle
from torchstone.operators.linalg.matrix_parts import adjoint, diagonal, triangle
from torchstone.operators.linalg.stability import Checks, backward_error, orthonormal, restores, stable
from torchstone.operators.linalg.two_norms import column_norms


def reflect(packed: Data, tau: Data, c: Data, *, transpose: bool = False) -> tuple[Data, Data]:
    """H₁·H₂·…·C or the adjoint product's, and the product of the reflectors' norms, 1 if all are unitary."""
    vectors, growth = triangle(packed, False, unit=True), np.ones((*packed.shape[:-2], 1, 1))
    c = np.broadcast_to(c, (*packed.shape[:-2], *c.shape[-2:]))
    for j in range(tau.shape[-1])[:: 1 if transpose else -1]:
        v, scale = vectors[..., j : j + 1], tau[..., j, None, None]
        c = c - (scale.conj() if transpose else scale) * v * (adjoint(v) @ c)
        growth = growth * np.maximum(1, np.abs(1 - scale * column_norms(v) ** 2))
    return c, growth


@oracle("linalg.householder_product")
def householder_product(packed: Array, tau: Array) -> Expected:
    q, growth = reflect(packed.data, tau.data, np.eye(*packed.shape[-2:], dtype=packed.data.dtype))
    return stable(q, packed.dtype, backward_error(packed) * growth)


@oracle("ormqr")
def ormqr(packed: Array, tau: Array, c: Array, left: bool = True, transpose: bool = False) -> Expected:
    other = c.data if left else adjoint(c.data)
    result, growth = reflect(packed.data, tau.data, other, transpose=transpose == left)
    error = backward_error(packed) * growth * column_norms(other)
    return stable(result, c.dtype, error) if left else stable(adjoint(result), c.dtype, adjoint(error))


def _is_qr(a: Array, q: Data | None, r: Data) -> Checks:
    """Householder's method moves each column by a small part of its own length."""
    error, lengths = backward_error(a), column_norms(a.data)
    yield check_true("R is upper triangular", r == np.triu(r))
    yield check_true("R has a real diagonal", np.abs(diagonal(r).imag) <= error * np.abs(diagonal(r)))
    if q is None:
        gram, sizes = adjoint(a.data) @ a.data, adjoint(lengths) * lengths
        yield restores("Rᴴ·R is Aᴴ·A", adjoint(r) @ r, gram, a.dtype, 2 * error * sizes)
    else:
        yield orthonormal("Q", q, a.dtype, 2 * error)
        yield restores("Q·R is A", q @ r, a.data, a.dtype, error * lengths)


@oracle("linalg.qr")
def qr(a: Array, mode: str = "reduced") -> Satisfies:
    *batch, m, n = a.shape
    k = m if mode == "complete" else min(m, n)
    shapes = (0,) if mode == "r" else (*batch, m, k), (*batch, k, n)
    template = tuple(anything(shape, a.dtype) for shape in shapes)
    return Satisfies(template, lambda q, r: _is_qr(a, None if mode == "r" else q.data, r.data))


@oracle("qr")
def old_qr(a: Array, some: bool = True) -> Satisfies:
    return qr(a, "reduced" if some else "complete")


@oracle("geqrf")
def geqrf(a: Array) -> Satisfies:
    m, k = a.shape[-2], min(a.shape[-2:])

    def check(packed: Array, tau: Array) -> Checks:
        q, _ = reflect(packed.data, tau.data, np.eye(m, k))
        return _is_qr(a, q, np.triu(packed.data[..., :k, :]))

    return Satisfies((anything(a.shape, a.dtype), anything((*a.shape[:-2], k), a.dtype)), check)
