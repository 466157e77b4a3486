"""Which index of an embedding goes to which bag, and which are padding."""

from typing import Any

import numpy as np

from torchstone.operators import Array, Data


def counted_in(weight: Array, indices: Array, options: dict[str, Any]) -> Data:
    flat, padding = indices.data.ravel(), options.get("padding_idx")
    return np.full(flat.shape, True) if padding is None else flat != padding % weight.shape[0]


def fold_rows(function: np.ufunc, start: Data, rows: Data, each: Data) -> Data:
    """`function.at` on whole rows, which NumPy does many times faster on a flat array."""
    result, width = start.flatten(), start.shape[1]
    function.at(result, (rows.astype(np.int64)[:, None] * width + np.arange(width)).ravel(), each.ravel())
    return result.reshape(start.shape)


class Bags:
    """For each index: its row, its bag, whether it counts, and the factor that it is taken with."""

    def __init__(self, weight: Array, indices: Array, options: dict[str, Any]) -> None:
        self.mode, self.rows = options.get("mode", "mean"), indices.data.ravel()
        if indices.ndim == 2:
            starts = np.arange(indices.shape[0]) * indices.shape[1]
        else:
            starts = options["offsets"].data[: -1 if options.get("include_last_offset") else None]
        self.shape = (len(starts), weight.shape[1])
        self.bag = np.searchsorted(starts, np.arange(self.rows.size), "right") - 1
        self.counted = counted_in(weight, indices, options)
        self.sizes = np.bincount(self.bag[self.counted], minlength=len(starts))[:, None]
        self.scales: Array | None = options.get("per_sample_weights")
        self.factors = 1.0 if self.scales is None else self.scales.data.reshape(-1, 1)

    def fold(self, function: np.ufunc, each: Data, start: float = 0) -> Data:
        result = np.full(self.shape, start, np.float64)
        result = fold_rows(function, result, self.bag[self.counted], each[self.counted])
        return np.where(self.sizes > 0, result, 0)

    def shares(self, incoming: Data) -> Data:
        """For each index, its share of its bag's gradient in a sum or a mean."""
        return (incoming / np.maximum(self.sizes, 1) if self.mode == "mean" else incoming)[self.bag]
