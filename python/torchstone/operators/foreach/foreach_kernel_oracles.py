"""Foreach overloads that OpInfo's calls do not reach."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Expected, bounds, catalogue, dtypes, oracle, oracle_of, within
from torchstone.operators.foreach.foreach_kernel_calls import ADD_TENSOR, POWSUM


@oracle(ADD_TENSOR.name)
def add_tensor(*args: Any, **kwargs: Any) -> Any:
    public = oracle_of(catalogue()["_foreach_add"])
    return public(*args, **kwargs) if public else NotImplemented


def _power_sum(x: Array, order: float, dtype: torch.dtype) -> Expected:
    """PyTorch's composite, which a backend may rely on, stores each power before it adds them up."""
    total = (np.abs(x.data) ** order).sum()
    roundings = 0 if order == 1 else 1 if order == 2 else int(bounds.function_roundings("pow", dtype))
    error = bounds.sum_error(total, np.count_nonzero(x.data), dtype, roundings=roundings)
    if order != 1 and dtype in dtypes.HALVES:
        error = error + total * bounds.store_error(dtype) + x.size * bounds.store_underflow(dtype)
    return within(total, dtype, np.where(np.isfinite(total), error, 0), "a sum of powers in any order")


@oracle(POWSUM.name)
def power_sums(tensors: Sequence[Array], ord: float = 2, dtype: torch.dtype | None = None) -> list[Expected]:
    return [_power_sum(x, ord, dtype or x.dtype) for x in tensors]
