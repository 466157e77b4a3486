"""Runs a user's reference in double precision, and again with the roundings that a right kernel may make.

docs/kernels.md derives the bound.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torchstone.accuracy import bounds
from torchstone.core import dtypes
from torchstone.core.arrays import leaves, map_leaves
from torchstone.core.dtypes import Data

#: The roundings of one step in the type that is computed in. It covers the budget of any usual function.
_ROUNDINGS = 16
#: These move, choose or compare values.
_EXACT = {
    "_to_copy", "_unsafe_view", "abs", "amax", "amin", "argmax", "argmin", "cat", "clamp", "clamp_max",
    "clamp_min", "clone", "constant_pad_nd", "copy", "embedding", "eq", "fill", "flip", "gather", "ge",
    "gt", "index", "index_put", "index_select", "le", "lt", "masked_fill", "max", "maximum", "min",
    "minimum", "ne", "neg", "relu", "repeat", "roll", "scatter", "select_backward", "sign",
    "slice_backward", "sort", "stack", "threshold_backward", "topk", "tril", "triu", "where", "zero",
}  # fmt: skip
_FACTORIES = ("empty", "zeros", "ones", "full", "new_", "arange", "scalar_tensor", "lift_fresh")
#: Their usual formulas subtract from 1, so that a tiny result has the error of a number near 1.
_FROM_ONE = (
    "tanh",
    "gelu",
    "elu",
    "celu",
    "mish",
    "softplus",
    "silu_backward",
    "sigmoid_backward",
    "log_sig",
)
#: One ATen call that stands for several steps, between which a kernel may store.
_FUSED = ("attention", "norm", "softmax")
PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "attention")


def _is_float(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.is_floating_point()


def _widened(x: Any) -> Any:
    if isinstance(x, torch.dtype):
        return torch.float64 if x.is_floating_point else x
    return x.double() if _is_float(x) else x


class InDouble(TorchDispatchMode):
    """Keeps a computation in double precision, whatever dtypes it asks for."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.names: set[str] = set()
        #: The sizes of dimensions that were cut in halves, or into pairs.
        self.halved: set[int] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__.removesuffix("_")
        self.names.add(name)
        if func.is_view:
            result = func(*args, **kwargs)
            if name.startswith(("slice", "split")):
                sizes = zip(args[0].shape, next(leaves(result)).shape, strict=True)
                self.halved.update(whole for whole, part in sizes if whole == 2 * part)
            return result
        kept = int(func._schema.is_mutable)
        asked = kwargs.get("dtype")
        read, kwargs = map_leaves(_widened, (args[kept:], kwargs))
        return self._compute(lambda *x: func(*args[:kept], *x, **kwargs), read, func, name, asked)

    def _compute(self, call: Callable[..., Any], read: Any, func: Any, name: str, asked: Any) -> Any:
        return call(*read)


class WithRoundings(InDouble):
    """Also puts the operands and the results of each step off, at random, as a kernel for `dtype` might."""

    def __init__(self, dtype: torch.dtype, seed: int) -> None:
        super().__init__()
        self._dtype, self._rng = dtype, np.random.Generator(np.random.PCG64(seed))
        self._computing = _ROUNDINGS * bounds.roundoff(dtype)
        self._storing = 2 * bounds.store_error(dtype) if dtype in dtypes.HALVES else 0.0

    def _signs(self, shape: torch.Size) -> Data:
        """Of a magnitude from 1/2 to 1."""
        values = self._rng.random(tuple(shape)) - 0.5
        return values + np.copysign(0.5, values)

    def moved(self, x: Any, error: float | None = None) -> Any:
        if not _is_float(x):
            return x
        factors = 1 + (error or self._computing) * self._signs(x.shape)
        return torch.empty_like(x).copy_(x * torch.as_tensor(factors))

    def _compute(self, call: Callable[..., Any], read: Any, func: Any, name: str, asked: Any) -> Any:
        if name == "_to_copy" and asked in dtypes.HALVES and asked != self._dtype:
            return self.moved(call(*read), 2 * bounds.store_error(asked))
        if name in _EXACT or name.startswith(_FACTORIES):
            return call(*read)
        error = self._computing
        if torch.Tag.pointwise not in func.tags:  # a sum of n terms in any order drifts as √n does
            terms = max((max(x.shape, default=1) for x in leaves(read) if _is_float(x)), default=1)
            error *= max(1, math.sqrt(terms) / 4)
        if name.endswith(PRODUCTS) or "convolution" in name:
            error += bounds.tf32_error(self._dtype)
        is_fused = any(word in name for word in _FUSED)
        result = call(*map_leaves(lambda x: self.moved(x, error + self._storing * is_fused), read))
        least: Any = dtypes.format_of(dtypes.compute_type(self._dtype)).tiny
        if name.startswith(_FROM_ONE) and read:
            size = np.abs(np.nan_to_num(read[0].detach().numpy(), posinf=0, neginf=0))
            least = least + self._computing * (size if name.endswith("backward") else np.maximum(size, 1))
        least = least + (bounds.store_underflow(self._dtype) if self._storing else 0)
        for x in filter(_is_float, leaves(result)):
            values = x.detach().numpy()
            floor = least if np.shape(least) in ((), values.shape) else np.max(least)
            # A number near 0 keeps its sign, since it may be under a root.
            size = np.abs(values) * (1 + (error + self._storing) * self._signs(x.shape))
            values[...] = np.copysign(size + floor * np.abs(self._signs(x.shape)) * (size > 0), values)
        return result
