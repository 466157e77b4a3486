"""Powers and exponentials of matrices, and Vandermonde matrices."""

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, dtypes, exact, gamma, oracle, within
from torchstone.operators.linalg.stability import backward_error, product_error, stable
from torchstone.operators.linalg.two_norms import condition, norm2
from torchstone.operators.products.product_oracles import multi_dot

#: A polynomial of degree 18 takes five products and as many sums, each stored in a 16-bit dtype.
_HALF_ROUNDINGS = 10


@oracle("linalg.matrix_power")
def matrix_power(a: Array, n: int) -> Expected:
    """Each of the |n| factors of a negative power has the error of an inverse, and that of a product."""
    if n in (0, 1):
        return exact(np.linalg.matrix_power(a.data, n), a.dtype)
    if n > 0:
        return multi_dot([a] * n)
    relative = backward_error(a) * condition(a.data) + product_error(a)
    error = -n * relative * norm2(np.linalg.inv(a.data)) ** -n
    return stable(np.linalg.matrix_power(a.data, n), a.dtype, error)


def _exponential(a: Data) -> Data:
    """Taylor's series at a norm below 1, and squaring. SciPy's method can be off by 2,000 ε."""
    halvings = np.maximum(np.frexp(norm2(a))[1], 0)
    small, identity = a * 0.5**halvings, np.eye(a.shape[-1])
    result = identity
    for power in range(19, 0, -1):
        result = identity + small @ result / power
    for done in range(halvings.max()):
        result = np.where(done < halvings, result @ result, result)
    return result


@oracle("matrix_exp")
def matrix_exp(a: Array) -> Expected:
    """Scaling and squaring doubles a relative error log₂‖A‖ times, and the last square may cancel."""
    if not a.size:
        return exact(a.data, a.dtype)
    root = _exponential(a.data / 2)
    form = dtypes.format_of(a.dtype)
    is_half = a.dtype in dtypes.HALVES
    step = _HALF_ROUNDINGS * form.eps / 2 if is_half else backward_error(a) + product_error(a)
    size = norm2(root) ** 2
    expected = within(root @ root, a.dtype, step * (1 + norm2(a.data)) * size, "scaling and squaring")
    return expected.overflowing_where(size > form.max / 2)


@oracle("linalg.vander")
def vander(x: Array, *, N: int | None = None) -> Expected:
    """The powers are a running product, in any bracketing."""
    data = np.atleast_1d(x.data)
    count = data.shape[-1] if N is None else N
    inexact = dtypes.is_inexact(x.dtype)
    factors = np.repeat((data if inexact else data.astype(np.int64))[..., None], count, -1)
    factors[..., 0] = 1
    powers = np.cumprod(factors, -1)
    if not inexact:
        return exact(powers, torch.int64)
    roundings = np.arange(-1, count - 1) * (3 if x.dtype.is_complex else 1)
    error = gamma(roundings, x.dtype) * (np.abs(powers) + dtypes.format_of(x.dtype).tiny * 2**24)
    return within(powers, x.dtype, error, "a product in any order")
