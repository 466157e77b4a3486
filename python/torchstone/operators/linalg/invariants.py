"""Functions of a decomposition that do not depend on its free signs, phases and order.

Only these have derivatives that every device must agree on. Each works on tensors and on NumPy's arrays.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from torchstone.operators import Array, Data, Expected, Values, complex_of, dtypes, oracle
from torchstone.operators.linalg.stability import condition, hermitian_from, norm2, spectral_error, stable


def _anchored(columns: Values) -> Values:
    """Each column times the conjugate of its first element, in which its phase cancels."""
    return columns * columns[..., :1, :].conj()


def of_eigh(values: Values, vectors: Values) -> tuple[Values, ...]:
    return _anchored(vectors), values


def of_eigvals(values: Values) -> tuple[Values, ...]:
    return ((values * values * values).sum(-1)[..., None, None],)


def of_eig(values: Values, vectors: Values) -> tuple[Values, ...]:
    return (_anchored(vectors) * values[..., None, :]).sum(-1)[..., None], *of_eigvals(values)


def of_qr(q: Values, r: Values) -> tuple[Values, ...]:
    k = min(q.shape[-2], r.shape[-1])
    return _anchored(q[..., :k]), r[..., :k, :] * q[..., :1, :k].sum(-2)[..., None]


def of_svd(u: Values, s: Values, vh: Values) -> tuple[Values, ...]:
    return *of_qr(u, vh), s


def of_old_svd(u: Values, s: Values, v: Values) -> tuple[Values, ...]:
    return of_svd(u, s, v.swapaxes(-1, -2).conj())


INVARIANTS: dict[str, Callable[..., tuple[Values, ...]]] = {
    "linalg.eigh": of_eigh,
    "linalg.eig": of_eig,
    "linalg.eigvals": of_eigvals,
    "linalg.qr": of_qr,
    "qr": of_qr,
    "linalg.svd": of_svd,
    "svd": of_old_svd,
}


def _closeness(matrices: Data, values: Data) -> Data:
    """The norm over the least gap between two values: by this, vectors magnify the backward error."""
    gaps = np.abs(values[..., None] - values[..., None, :]) + np.diag(np.full(values.shape[-1], np.inf))
    return 1 + norm2(matrices) / gaps.min((-2, -1), keepdims=True, initial=np.inf)


def _expected(a: Array, results: tuple[Data, ...], sensitivity: Data) -> tuple[Expected, ...]:
    relative = spectral_error(a) * sensitivity.max(initial=1)
    types = [complex_of(a.dtype) if x.dtype.kind == "c" else dtypes.real_of(a.dtype) for x in results]
    return tuple(map(stable, results, types, (relative * np.abs(x).max(initial=0) for x in results)))


@oracle("linalg.eigh.invariants")
def eigh(a: Array, UPLO: str = "L") -> tuple[Expected, ...]:
    matrices = hermitian_from(a.data, UPLO == "U")
    values, vectors = np.linalg.eigh(matrices)
    return _expected(a, of_eigh(values, vectors), _closeness(matrices, values))


@oracle("linalg.eig.invariants")
def eig(a: Array) -> tuple[Expected, ...]:
    values, vectors = np.linalg.eig(a.data)
    return _expected(a, of_eig(values + 0j, vectors), condition(vectors) * _closeness(a.data, values))


@oracle("linalg.eigvals.invariants")
def eigvals(a: Array) -> tuple[Expected, ...]:
    return _expected(a, of_eigvals(np.linalg.eigvals(a.data) + 0j), 3 * condition(a.data) ** 3)


@oracle("linalg.qr.invariants", "qr.invariants")
def qr(a: Array, **_: Any) -> tuple[Expected, ...]:
    return _expected(a, of_qr(*np.linalg.qr(a.data)), condition(a.data[..., : a.shape[-2]]))


@oracle("linalg.svd.invariants", "svd.invariants")
def svd(a: Array, **_: Any) -> tuple[Expected, ...]:
    u, s, vh = np.linalg.svd(a.data, full_matrices=False)
    return _expected(a, of_svd(u, s, vh), condition(a.data) + _closeness(a.data, s))
