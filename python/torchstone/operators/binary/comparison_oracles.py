"""Comparisons, which take place in the common dtype, and logical operators."""

from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Expected, Step, Unverifiable, dtypes, exact, oracle, to_float
from torchstone.operators.binary.operands import Input, binary_oracle, in_common_dtype, promoted

_RELATIONS = {
    "eq": np.equal, "ne": np.not_equal,
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip
_CONNECTIVES = {"logical_and": np.logical_and, "logical_or": np.logical_or, "logical_xor": np.logical_xor}


def compared(relation: Any, x: Input, y: Input) -> Expected:
    return in_common_dtype(lambda a, b: exact(relation(a, b), torch.bool), x, y)


for _name, _relation in (_RELATIONS | _CONNECTIVES).items():
    binary_oracle(_name)(partial(compared, _relation))


@oracle("equal")
def equal(x: Array, y: Array) -> bool:
    a, b, _ = promoted(x, y)
    return x.shape == y.shape and bool(np.all(a == b))


@binary_oracle("isclose")
def isclose(x: Array, y: Array, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Expected:
    """|x − y| ≤ atol + rtol·|y| as separate operators, so it is open where their roundings decide."""
    dtype = to_float(x.dtype)
    a, b = (Step.of(operand.data, dtype) for operand in (x, y))
    if dtype != x.dtype:
        a, b = a.constant(x.data), b.constant(y.data)
    distance = abs(a - b)
    allowed = abs(b * rtol) + atol
    same = (x.data == y.data) | (equal_nan & np.isnan(x.data) & np.isnan(y.data))
    finite = np.isfinite(x.data) & np.isfinite(y.data)
    doubt = distance.error + allowed.error
    unsure = ((doubt > 0) & (np.abs(distance.value - allowed.value) <= doubt)) | allowed.unknown
    close = finite & (distance.value <= allowed.value)
    unsure = unsure | (close & (distance.value > dtypes.format_of(dtype).max))
    return exact(same | close, torch.bool).unspecified_where(unsure & finite & ~same)


@oracle("allclose")
def allclose(x: Array, y: Array, *args: Any, **kwargs: Any) -> bool | Unverifiable:
    each = isclose(x, y, *args, **kwargs)
    if not np.all(each.values | each.unspecified):
        return False
    return Unverifiable("a rounding decides whether they are close") if np.any(each.unspecified) else True
