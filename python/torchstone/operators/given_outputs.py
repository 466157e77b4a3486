"""Calls that bring their own `out=`, for kernels that neither resize one nor follow its strides."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import torch

from torchstone.accuracy.expected import Expected, Reference, anything
from torchstone.catalogue.oracles import Oracle
from torchstone.core.arrays import Array, array, leaves, map_leaves
from torchstone.core.layouts import DENSE, Shape


def blank(shape: Shape, dtype: torch.dtype) -> Array:
    """An operand that the kernel is to overwrite. Its values make a skipped element show."""
    return array(np.full(shape, np.nan if dtype.is_floating_point else 77), dtype).as_written()


def output(shape: Shape, dtype: torch.dtype) -> Array:
    """A blank that no axis gives other strides."""
    return blank(shape, dtype).laid_out(DENSE)


def written_to(out: Any, answer: Any) -> Any:
    """The oracle's answer for a call that may have such an `out=`, which gets the results and is returned."""
    if out is None:
        return answer
    answer = answer if isinstance(answer, Reference) else Reference(answer)
    filled = dict(zip(leaves(out), leaves(answer.result), strict=True))

    def returned(x: Array) -> Expected:
        view = anything(x.shape, x.dtype).viewing(x)
        return view.or_refused() if filled[x].may_be_refused else view

    return Reference(map_leaves(returned, out), answer.kind, answer.updates | filled)


def filling_out(function: Oracle) -> Callable[..., Any]:
    """An oracle that takes such an `out=` too."""

    @wraps(function)
    def with_out(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        return written_to(out, function(*args, **kwargs))

    return with_out
