"""Padding, and the cropping that negative pads do."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from torchstone.operators import Array, Data, Expected, dtypes, exact, oracle


def pad_sources(size: int, left: int, right: int, mode: str) -> Data:
    """The position that each output copies; for a constant, `size`."""
    positions = np.arange(-left, size + right)
    if mode == "constant":
        return np.where((positions >= 0) & (positions < size), positions, size)
    if mode == "replicate":
        return positions.clip(0, size - 1)
    if mode == "reflect":
        return size - 1 - np.abs(size - 1 - np.abs(positions))
    start, end = max(-left, 0), size - max(-right, 0)  # circular padding wraps what cropping leaves
    return start + (positions - start) % (end - start)


@oracle("nn.functional.pad")
def padded(x: Array, pad: Sequence[int], mode: str = "constant", value: Any = None) -> Expected:
    data, fill = x.data, dtypes.convert(0 if value is None else value, x.dtype)
    for pair, (left, right) in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        dim = x.ndim - 1 - pair
        if mode == "constant":
            edge = np.full((*data.shape[:dim], 1, *data.shape[dim + 1 :]), fill)
            data = np.concatenate([data, edge], axis=dim)
        data = data.take(pad_sources(x.shape[dim], left, right, mode), axis=dim)
    return exact(data, x.dtype)


@oracle("constant_pad_nd")
def constant_pad(x: Array, pad: Sequence[int], value: Any = 0) -> Expected:
    return padded(x, pad, "constant", value)
