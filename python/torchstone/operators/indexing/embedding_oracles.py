"""Embeddings and bags of them. Their backward skips the padding row and may scale by frequency."""

from typing import Any

import numpy as np

from torchstone.operators import Array, Data, Expected, Reference, bounds, dtypes, exact, oracle, within
from torchstone.operators.gradients.gradient_oracles import gradient_oracle


class _Table:
    """The weights once `max_norm` has shrunk the rows in use, and how far each may be off."""

    def __init__(self, weight: Array, indices: Array, options: dict[str, Any]) -> None:
        self.weight, self.values = weight, weight.data
        self.error: Data | None = None
        max_norm, norm_type = options.get("max_norm"), options.get("norm_type", 2)
        if max_norm is None:
            return
        norms = (np.abs(weight.data) ** norm_type).sum(1, keepdims=True) ** (1 / norm_type)
        used = np.isin(np.arange(len(norms)), indices.data)[:, None]
        self.values = weight.data * np.where(used & (norms > max_norm), max_norm / (norms + 1e-7), 1)
        # A sum of powers and its root; then the norm, the scale and the product are each rounded.
        roundings = weight.shape[1] + bounds.function_roundings("pow", weight.dtype)
        relative = bounds.gamma(roundings, weight.dtype) + 1.5 * dtypes.format_of(weight.dtype).eps
        self.error = np.abs(self.values) * relative * (used & (norms > max_norm * (1 - relative)))

    def rows(self, index: Any) -> Expected:
        if self.error is None:
            return exact(self.values[index], self.weight.dtype)
        return within(self.values[index], self.weight.dtype, self.error[index], "rows scaled to max_norm")

    def reference(self, result: Expected) -> Reference:
        return Reference(result, updates={} if self.error is None else {self.weight: self.rows(...)})


def _counted(weight: Array, indices: Array, options: dict[str, Any]) -> Data:
    flat, padding = indices.data.ravel(), options.get("padding_idx")
    return np.full(flat.shape, True) if padding is None else flat != padding % weight.shape[0]


def _weight_gradient(weight: Array, indices: Array, incoming: Data, options: dict[str, Any]) -> Data:
    """`incoming` has a row for each index."""
    gradient, rows, counted = np.zeros(weight.shape), indices.data.ravel(), _counted(weight, indices, options)
    np.add.at(gradient, rows[counted], incoming[counted])
    frequency = np.bincount(rows, minlength=weight.shape[0])[:, None]
    return gradient / np.maximum(frequency, 1) if options.get("scale_grad_by_freq") else gradient


@oracle("nn.functional.embedding")
def embedding(weight: Array, indices: Array, **options: Any) -> Reference:
    table = _Table(weight, indices, options)
    return table.reference(table.rows(indices.data))


@gradient_oracle("nn.functional.embedding")
def embedding_gradient(incoming: list[Data], weight: Array, indices: Array, **options: Any) -> Any:
    each = incoming[0].reshape(indices.size, weight.shape[1])
    return {weight: _weight_gradient(weight, indices, each, options)}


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
        self.counted = _counted(weight, indices, options)
        self.sizes = np.bincount(self.bag[self.counted], minlength=len(starts))[:, None]
        self.scales: Array | None = options.get("per_sample_weights")
        self.factors = 1.0 if self.scales is None else self.scales.data.reshape(-1, 1)

    def fold(self, function: np.ufunc, each: Data, start: float = 0) -> Data:
        result = np.full(self.shape, start, np.float64)
        function.at(result, self.bag[self.counted], each[self.counted])
        return np.where(self.sizes > 0, result, 0)


@oracle("nn.functional.embedding_bag")
def embedding_bag(weight: Array, indices: Array, **options: Any) -> Reference:
    """A mean may round its sum to the dtype before dividing."""
    table, bags, dtype = _Table(weight, indices, options), _Bags(weight, indices, options), weight.dtype
    terms = table.values[bags.rows] * bags.factors
    carried = np.zeros_like(terms) if table.error is None else table.error[bags.rows] * np.abs(bags.factors)
    if bags.mode == "max":
        largest = bags.fold(np.maximum, terms, -np.inf)
        return table.reference(within(largest, dtype, bags.fold(np.maximum, carried), "the greatest row"))
    total, magnitude = bags.fold(np.add, terms), bags.fold(np.add, np.abs(terms))
    rounding = bounds.sum_error(magnitude, bags.sizes, dtype, step=bounds.quantum(terms), roundings=1)
    error = bags.fold(np.add, carried) + rounding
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
    gradients = {weight: _weight_gradient(weight, indices, each * bags.factors, options)}
    if bags.scales is not None:
        along = (each * weight.data[bags.rows]).sum(1) * bags.counted
        gradients[bags.scales] = along.reshape(bags.scales.shape)
    return gradients
