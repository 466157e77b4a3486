"""Puts the results of normalisation kernels into a form that all devices share."""

from collections.abc import Callable, Sequence
from itertools import compress

import torch

from torchstone.operators import Aten, dtypes

Results = tuple[torch.Tensor, ...]


def only_wanted(
    info: Aten, mask_of: Callable[..., Sequence[bool]] = lambda *args: args[-1]
) -> Callable[..., Results]:
    """A gradient that was not asked for may be None, empty or computed all the same."""
    return lambda *args: tuple(compress(info.op(*args), mask_of(*args)))


def widened(info: Aten) -> Callable[..., Results]:
    """Statistics may have 16 bits on the CPU, and have 32 on CUDA."""
    return lambda *args: tuple(x.to(dtypes.compute_type(x.dtype)) for x in info.op(*args))
