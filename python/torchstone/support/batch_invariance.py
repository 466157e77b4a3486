"""For the axis `batch-invariance`: calls whose rows are independent, and the bits of chosen rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from torchstone.catalogue.calls import Call
from torchstone.catalogue.draw import Draw
from torchstone.catalogue.operator import Operator
from torchstone.core import dtypes
from torchstone.core.arrays import Array, bits_of, leaves
from torchstone.core.dtypes import Data
from torchstone.device.device import Device

#: Kernels change their tiles, or stop splitting a sum, about these numbers of rows.
_BATCHES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 32, 33, 64, 65, 128, 129, 256, 257, 512, 1025)
#: The distinct rows of a call, and the most elements that an operand of a batch may have.
_ROWS, _MOST_ELEMENTS = 37, 2**22
#: A short line with a tail, a long one with a tail, and a regular one.
_WIDTHS = (75, 1031, 4096)

_Maker = Callable[..., Array]
_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def _line(rows: _Maker, shared: _Maker, width: int) -> _Arguments:
    return (rows(4 * width), -1), {}


def _norm(rows: _Maker, shared: _Maker, width: int) -> _Arguments:
    return (rows(width), [width], shared(width)), {}


def _attention(rows: _Maker, shared: _Maker, keys: int) -> _Arguments:
    """One query, as in decoding, where kernels split the keys by how many rows there are."""
    return (rows(2, 1, 64), rows(2, keys // 2, 64), rows(2, keys // 2, 64)), {}


#: Each takes makers of operands with and without rows, and the length of its sums.
_LONG_SUMS: dict[str, Callable[[_Maker, _Maker, int], _Arguments]] = {
    "mm": lambda rows, shared, n: ((rows(n), shared(n, 136)), {}),
    "addmm": lambda rows, shared, n: ((shared(136), rows(n), shared(n, 136)), {}),
    "mv": lambda rows, shared, n: ((rows(n), shared(n)), {}),
    "matmul": lambda rows, shared, n: ((rows(2, n), shared(n, 72)), {}),
    "bmm": lambda rows, shared, n: ((rows(3, n), rows(n, 16)), {}),
    "baddbmm": lambda rows, shared, n: ((rows(3, 16), rows(3, n), rows(n, 16)), {}),
    "nn.functional.linear": lambda rows, shared, n: ((rows(n), shared(136, n), shared(136)), {}),
    "nn.functional.conv1d": lambda rows, shared, n: ((rows(n // 4, 7), shared(16, n // 4, 3)), {}),
    "nn.functional.conv2d": lambda rows, shared, n: ((rows(n // 8, 4, 4), shared(16, n // 8, 3, 3)), {}),
    "nn.functional.group_norm": lambda rows, shared, n: ((rows(4, n), 2), {}),
    "linalg.vector_norm": lambda rows, shared, n: ((rows(4 * n),), {"dim": -1}),
    "nn.functional.scaled_dot_product_attention": _attention,
    **dict.fromkeys(("nn.functional.layer_norm", "nn.functional.rms_norm"), _norm),
    **dict.fromkeys(("sum", "mean", "var", "std", "logsumexp", "cumsum", "softmax", "log_softmax"), _line),
}


def has_rows(op: Operator, dtype: torch.dtype) -> bool:
    has_calls = op.full_name in _LONG_SUMS or op.has("batched", dtype)
    return has_calls and dtypes.is_inexact(dtype) and not op.traits.random


class Rows:
    """A call whose batched operands, and whose results, consist of `count` independent parts."""

    def __init__(self, call: Call, count: int) -> None:
        self.call, self._count = call, count
        largest = max(x.size for x in call.operands if x.batched) // count
        self.batches = [size for size in _BATCHES if size * largest <= _MOST_ELEMENTS]

    def chosen(self, batch: int) -> Data:
        """The parts that make up a batch. Each batch starts at another, so that their places change too."""
        return (batch + np.arange(batch)) % self._count

    def alone(self, device: Device) -> Data:
        """The bytes of each part's results in a batch of its own."""
        return np.concatenate([self.bits(device, np.array([part])) for part in range(self._count)])

    def bits(self, device: Device, parts: Data) -> Data:
        """The bytes of each part's results, where these parts are one batch."""

        def taken(x: Any) -> Any:
            if not (isinstance(x, Array) and x.batched):
                return x
            return x.like(x.data.reshape(self._count, -1)[parts].reshape(-1, *x.shape[1:]), x.dtype)

        run = device.prepare(self.call.mapped("", taken))
        written = [placed.tensor for x, placed in run.operands.items() if x.written and x.batched]
        results = leaves((device.execute(run), written))
        tensors = [np.ascontiguousarray(bits_of(x)) for x in results if isinstance(x, torch.Tensor)]
        return np.concatenate([x.reshape(len(parts), -1).view(np.uint8) for x in tensors], axis=1)


def rows_of(op: Operator, dtype: torch.dtype) -> Iterator[Rows]:
    """The family's `batched` call as one part, and for sums and products, calls at models' widths."""
    yield from (Rows(call, 1) for call in op.calls("batched", dtype))
    draw = Draw(f"{op}/{dtypes.name_of(dtype)}/batch-invariance")

    def shared(*shape: int) -> Array:
        """Of many magnitudes, so that another order of a sum changes its last bits."""
        x, powers = draw.ordinary(shape, dtype, -1, 1), draw.integers(shape, torch.int32, -3, 0)
        return x.with_values(x.data * 2.0**powers.data)

    def rows(*shape: int) -> Array:
        return shared(_ROWS, *shape).as_batch()

    for width in _WIDTHS if op.full_name in _LONG_SUMS else ():
        args, kwargs = _LONG_SUMS[op.full_name](rows, shared, width)
        yield Rows(op.bind(Call(f"width={width}", *args, **kwargs)), _ROWS)
