"""Embeddings and bags of them. Their backward skips the padding row and may scale by frequency."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from torchstone.operators import (
    Array,
    Data,
    Expected,
    Reference,
    dtypes,
    exact,
    gamma,
    oracle,
    quantum,
    sum_error,
    within,
)
from torchstone.operators.gradients.gradient_oracles import gradient_oracle


@dataclass(frozen=True)
class _Table:
    """The weights once `max_norm` has shrunk the rows in use, and how far each may be off."""

    weight: Array
    values: Data
    error: Data | None = None

    @staticmethod
    def of(weight: Array, indices: Array, max_norm: float | None, norm_type: float) -> "_Table":
        if max_norm is None:
            return _Table(weight, weight.data)
        norms = (np.abs(weight.data) ** norm_type).sum(1, keepdims=True) ** (1 / norm_type)
        used = np.isin(np.arange(len(norms)), indices.data)[:, None]
        values = weight.data * np.where(used & (norms > max_norm), max_norm / (norms + 1e-7), 1)
        # A sum of powers and its root; then the norm, the scale and the product are each rounded.
        relative = gamma(weight.shape[1] + 32, weight.dtype) + 1.5 * dtypes.format_of(weight.dtype).eps
        return _Table(
            weight, values, np.abs(values) * relative * (used & (norms > max_norm * (1 - relative)))
        )

    def rows(self, index: Any) -> Expected:
        if self.error is None:
            return exact(self.values[index], self.weight.dtype)
        return within(self.values[index], self.weight.dtype, self.error[index], "rows scaled to max_norm")

    def reference(self, result: Expected) -> Reference:
        return Reference(result, updates={} if self.error is None else {self.weight: self.rows(...)})


def _counted(indices: Array, weight: Array, padding_idx: int | None) -> Data:
    flat = indices.data.ravel()
    return np.full(flat.shape, True) if padding_idx is None else flat != padding_idx % weight.shape[0]


def _row_gradients(weight: Array, rows: Data, incoming: Data, counted: Data, *, by_frequency: bool) -> Data:
    gradient = np.zeros(weight.shape)
    np.add.at(gradient, rows[counted], incoming[counted])
    frequency = np.bincount(rows, minlength=weight.shape[0])[:, None]
    return gradient / np.maximum(frequency, 1) if by_frequency else gradient


@oracle("nn.functional.embedding")
def embedding(
    weight: Array, indices: Array, *, max_norm: float | None = None, norm_type: float = 2, **_: Any
) -> Reference:
    table = _Table.of(weight, indices, max_norm, norm_type)
    return table.reference(table.rows(indices.data))


@gradient_oracle("nn.functional.embedding")
def embedding_gradient(
    incoming: list[Data],
    weight: Array,
    indices: Array,
    *,
    padding_idx: int | None = None,
    scale_grad_by_freq: bool = False,
    **_: Any,
) -> dict[Array, Data]:
    rows, counted = indices.data.ravel(), _counted(indices, weight, padding_idx)
    each = incoming[0].reshape(rows.size, weight.shape[1])
    return {weight: _row_gradients(weight, rows, each, counted, by_frequency=scale_grad_by_freq)}


class _Bags:
    """For each index: its row, its bag, whether it counts, and the factor that it is taken with."""

    def __init__(self, weight: Array, indices: Array, options: dict[str, Any]) -> None:
        self.mode, self.rows = options.get("mode", "mean"), indices.data.ravel()
        if indices.ndim == 2:
            starts = np.arange(indices.shape[0]) * indices.shape[1]
        else:
            starts = options["offsets"].data[: -1 if options.get("include_last_offset") else None]
        self.shape = (len(starts), weight.shape[1])
        self.bag = np.searchsorted(starts, np.arange(self.rows.size), "right") - 1
        self.counted = _counted(indices, weight, options.get("padding_idx"))
        self.sizes = np.bincount(self.bag[self.counted], minlength=len(starts))[:, None]
        self.scales: Array | None = options.get("per_sample_weights")
        self.factors = (
            np.ones((self.rows.size, 1)) if self.scales is None else self.scales.data.reshape(-1, 1)
        )

    def fold(self, function: np.ufunc, each: Data, start: float = 0) -> Data:
        result = np.full(self.shape, start, np.float64)
        function.at(result, self.bag[self.counted], each[self.counted])
        return np.where(self.sizes > 0, result, 0)


@oracle("nn.functional.embedding_bag")
def embedding_bag(weight: Array, indices: Array, **options: Any) -> Reference:
    """A mean may round its sum to the dtype before dividing."""
    table = _Table.of(weight, indices, options.get("max_norm"), options.get("norm_type", 2))
    bags, dtype = _Bags(weight, indices, options), weight.dtype
    terms = table.values[bags.rows] * bags.factors
    carried = np.zeros_like(terms) if table.error is None else table.error[bags.rows] * np.abs(bags.factors)
    if bags.mode == "max":
        largest = bags.fold(np.maximum, terms, -np.inf)
        return table.reference(within(largest, dtype, bags.fold(np.maximum, carried), "the greatest row"))
    total, magnitude = bags.fold(np.add, terms), bags.fold(np.add, np.abs(terms))
    error = bags.fold(np.add, carried) + sum_error(
        magnitude, bags.sizes, dtype, step=quantum(terms), roundings=1
    )
    if bags.mode == "mean":
        divisor = np.maximum(bags.sizes, 1)
        total, error = total / divisor, (error + 3 * dtypes.format_of(dtype).eps * np.abs(total)) / divisor
    return table.reference(within(total, dtype, error, "a sum of rows in any order"))


@gradient_oracle("nn.functional.embedding_bag")
def embedding_bag_gradient(incoming: list[Data], weight: Array, indices: Array, **options: Any) -> Any:
    bags = _Bags(weight, indices, options)
    if bags.mode == "max":
        return NotImplemented  # its backward is its derivative
    each = (incoming[0] / np.maximum(bags.sizes, 1) if bags.mode == "mean" else incoming[0])[bags.bag]
    by_frequency = options.get("scale_grad_by_freq", False)
    gradients = {
        weight: _row_gradients(
            weight, bags.rows, each * bags.factors, bags.counted, by_frequency=by_frequency
        )
    }
    if bags.scales is not None:
        along = (each * weight.data[bags.rows]).sum(1) * bags.counted
        gradients[bags.scales] = along.reshape(bags.scales.shape)
    return gradients
