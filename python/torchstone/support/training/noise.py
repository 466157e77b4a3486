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
from torchstone.core import dtypes, numerics
from torchstone.core.arrays import leaves
from torchstone.core.dtypes import Data

_PERIOD = 65_537
_STARTS = (0, 40_503, 15_469)
#: The noise for float32: 64 roundings.
FLOAT32_ERROR = 2.0**-18
#: These only move or choose values. Rprop recognises what they give by equality.
_EXACT = {"cat", "clone", "copy", "index_put", "masked_fill", "sign", "stack", "where"}
#: Nor do these round. Noise in them is harmless in float32, but in 16 bits it would blunt the bound.
_EXACT_IN_16_BITS = _EXACT | {
    "_unsafe_view", "abs", "constant_pad_nd", "embedding", "empty", "empty_like", "fill", "index_select",
    "max_pool2d_with_indices", "neg", "new_empty", "new_zeros", "ones", "ones_like", "relu",
    "select_backward", "slice_backward", "threshold_backward", "unsafe_split", "zero", "zeros", "zeros_like",
}  # fmt: skip
#: Kernels whose usual formula cancels, as 1 + erf(x) does: a tiny result may have its operand's error.
_CANCELLING = {
    "_log_softmax", "binary_cross_entropy", "binary_cross_entropy_with_logits", "celu", "elu", "elu_backward",
    "gelu", "gelu_backward", "hardswish_backward", "log_sigmoid_backward", "log_sigmoid_forward", "mish",
    "mish_backward", "silu_backward", "soft_margin_loss", "softplus", "softplus_backward",
}  # fmt: skip
#: The share of the noise that they get in proportion to their first operand.
_CANCELLED = 2.0**-4


@cache
def _pattern() -> Data:
    """Magnitudes from 1/2 to 1, with either sign."""
    return np.tile(Draw("noise").magnitudes(_PERIOD, torch.float64, -1, 0).data, 2)


@cache
def _name(overload: Any) -> str:
    return overload.overloadpacket.__name__.removesuffix("_")


class EagerMode(TorchDispatchMode):
    """A mode under which nothing is compiled. It saves the guard against that, a quarter of its time."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


class Noise(EagerMode):
    """Puts each element that an ATen call computes off by up to `error` of itself."""

    _exact = _EXACT

    def __init__(self, error: float, start: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._position = start
        # Where a program asks for 16 bits, as Muon does, the reference rounds to them as well.
        self._errors = {x: math.copysign(2 * dtypes.format_of(x).eps, error) for x in dtypes.HALVES}
        self._errors[torch.float64] = error

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = _name(func)
        operand = _largest(args[0]) if name in _CANCELLING else 0
        result = func(*args, **(kwargs or {}))
        if func.is_view or name in self._exact:
            return result
        for index, output in enumerate([result] if isinstance(result, Tensor) else leaves(result)):
            if not isinstance(output, Tensor) or output.dtype not in self._errors or output.is_sparse:
                continue
            # Labels, and the masks that a kernel keeps for its backward pass, are compared with 1.
            if (index or name == "_to_copy") and torch.equal(output, output.trunc()):
                continue
            error = self._errors[output.dtype]
            self._disturb(name, output, error)
            if operand and not index:
                output.add_(torch.from_numpy(self._next(output.shape)), alpha=error * _CANCELLED * operand)
        return result

    def _disturb(self, name: str, output: Tensor, error: float) -> None:
        output.mul_(torch.as_tensor(self._next(output.shape) * error + 1, dtype=torch.float64))

    def _next(self, shape: torch.Size) -> Data:
        start, count = self._position, shape.numel()
        self._position = (start + count) % _PERIOD
        pattern = _pattern() if count <= _PERIOD else np.tile(_pattern(), count // _PERIOD + 1)
        return pattern[start : start + count].reshape(shape)


class NarrowNoise(Noise):
    """Noise for a run in 16 bits, whose data is exact, and whose intermediates may leave float16's range."""

    _exact = _EXACT_IN_16_BITS

    def __init__(self, error: float, start: int, dtype: torch.dtype) -> None:
        super().__init__(error, start)
        self._errors, self._dtype = {torch.float64: error}, dtype
        form = dtypes.format_of(dtype)
        self._max = form.max
        # Where `error` is four roundings, this is four of a subnormal, or four times what flushing loses.
        self._underflow = form.tiny * (2 / form.eps if numerics.declared.get().flush_to_zero else 1)

    def _disturb(self, name: str, output: Tensor, error: float) -> None:
        if name == "_to_copy":  # just enough to break ties
            super()._disturb(name, output, math.copysign(FLOAT32_ERROR, error))
        elif self._dtype == torch.bfloat16:
            super()._disturb(name, output, error)
        else:
            values = output.detach().numpy()
            with np.errstate(all="ignore"):
                size = np.abs(values)
                size = np.maximum(size + (size + self._underflow) * (self._next(output.shape) * error), 0)
                size = np.where((size > self._max) | np.isinf(values), np.inf, size)
                values[...] = np.sign(values) * size


def _largest(x: Tensor) -> float:
    return float(x.abs().nan_to_num(0, 0, 0).max()) if x.numel() else 0


def modes(error: float, dtype: torch.dtype) -> Iterator[Noise]:
    """They come in opposite pairs, so that one of each pair crosses any kink that lies near.

    In 16 bits the noise is nearer to a device's own errors, so it takes a third pair to be sure of them.
    """
    if dtype in dtypes.HALVES:
        return (NarrowNoise(sign * error, start, dtype) for start in _STARTS for sign in (1, -1))
    return (Noise(sign * error, start) for start in _STARTS[:2] for sign in (1, -1))
