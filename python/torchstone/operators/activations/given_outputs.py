"""Calls that bring their own `out=`, for kernels that neither resize one nor follow its strides."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import torch

from torchstone.operators import DENSE, Array, Oracle, Reference, Shape, anything, array, leaves, map_leaves


def output(shape: Shape, dtype: torch.dtype) -> Array:
    """Contiguous, and full of NaN, so that a skipped element shows."""
    return array(np.full(shape, np.nan), dtype).laid_out(DENSE).as_written()


def filling_out(function: Oracle) -> Callable[..., Any]:
    """The oracle, for calls that may have such an `out=`: it gets the results, and is returned."""

    @wraps(function)
    def with_out(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        answer = function(*args, **kwargs)
        if out is None:
            return answer
        answer = answer if isinstance(answer, Reference) else Reference(answer)
        filled = dict(zip(leaves(out), leaves(answer.result), strict=True))
        returned = map_leaves(lambda x: anything(x.shape, x.dtype).viewing(x), out)
        return Reference(returned, answer.kind, answer.updates | filled)

    return with_out
