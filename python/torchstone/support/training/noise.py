"""Makes a run in float64 err as a device might, and far more, to show how much its results can move."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes
from torchstone.core.arrays import leaves

_PERIOD = 65_537
_STARTS = (0, 40_503)
#: These only move or choose values. Rprop recognises what they give by equality.
_EXACT = {"cat", "clone", "copy", "index_put", "masked_fill", "sign", "stack", "where"}
#: Kernels whose usual formula cancels, as 1 + erf(x) does: a tiny result may have its operand's error.
_CANCELLING = {
    "_log_softmax", "binary_cross_entropy", "binary_cross_entropy_with_logits", "celu", "elu", "elu_backward",
    "gelu", "gelu_backward", "hardswish_backward", "log_sigmoid_backward", "log_sigmoid_forward", "mish",
    "mish_backward", "silu_backward", "soft_margin_loss", "softplus", "softplus_backward",
}  # fmt: skip
#: The share of the noise that they get in proportion to their first operand.
_CANCELLED = 2.0**-4


@cache
def _pattern() -> Tensor:
    """Magnitudes from 1/2 to 1, with either sign."""
    return torch.from_numpy(np.tile(Draw("noise").magnitudes(_PERIOD, torch.float64, -1, 0).data, 2))


class Noise(TorchDispatchMode):
    """Puts each element that an ATen call computes off by up to `error` of itself."""

    def __init__(self, error: float, start: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._position = start
        # Where a program asks for 16 bits, as Muon does, the reference rounds to them as well.
        self._errors = {x: math.copysign(2 * dtypes.format_of(x).eps, error) for x in dtypes.HALVES}
        self._errors[torch.float64] = error

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__.removesuffix("_")
        operand = _largest(args[0]) if name in _CANCELLING else 0
        result = func(*args, **(kwargs or {}))
        if func.is_view or name in _EXACT:
            return result
        for index, output in enumerate(leaves(result)):
            if not isinstance(output, Tensor) or output.dtype not in self._errors or output.is_sparse:
                continue
            # Labels, and the masks that a kernel keeps for its backward pass, are compared with 1.
            if (index or name == "_to_copy") and torch.equal(output, output.trunc()):
                continue
            error = self._errors[output.dtype]
            output.mul_(self._next(output.shape) * error + 1)
            if operand and not index:
                output.add_(self._next(output.shape), alpha=error * _CANCELLED * operand)
        return result

    def _next(self, shape: torch.Size) -> Tensor:
        start, count = self._position, shape.numel()
        self._position = (start + count) % _PERIOD
        pattern = _pattern() if count <= _PERIOD else _pattern().repeat(count // _PERIOD + 1)
        return pattern[start : start + count].view(shape)


def _largest(x: Tensor) -> float:
    return float(x.abs().nan_to_num(0, 0, 0).max()) if x.numel() else 0


def modes(error: float) -> Iterator[Noise]:
    """They come in opposite pairs, so that one of each pair crosses any kink that lies near."""
    return (Noise(sign * error, start) for start in _STARTS for sign in (1, -1))
