"""Embeddings and bags of them. Their backward skips the padding row and may scale by frequency."""

from typing import Any

import numpy as np

from torchstone.operators import Array, Data, Expected, Reference, bounds, dtypes, exact, oracle, within
from torchstone.operators.gradients.gradient_oracles import gradient_oracle
from torchstone.operators.indexing.bags import Bags, counted_in, fold_rows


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


def _weight_gradient(weight: Array, indices: Array, incoming: Data, options: dict[str, Any]) -> Data:
    """`incoming` has a row for each index."""
    rows, counted = indices.data.ravel(), counted_in(weight, indices, options)
    gradient = fold_rows(np.add, np.zeros(weight.shape), rows[counted], incoming[counted])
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


@oracle("nn.functional.embedding_bag")
def embedding_bag(weight: Array, indices: Array, **options: Any) -> Reference:
    """A mean may round its sum to the dtype before dividing."""
    table, bags, dtype = _Table(weight, indices, options), Bags(weight, indices, options), weight.dtype
    terms = table.values[bags.rows] * bags.factors
    carried = np.zeros(bags.shape)
    if table.error is not None:
        each = table.error[bags.rows] * np.abs(bags.factors)
        carried = bags.fold(np.maximum if bags.mode == "max" else np.add, each)
    if bags.mode == "max":
        largest = bags.fold(np.maximum, terms, -np.inf)
        return table.reference(within(largest, dtype, carried, "the greatest row"))
    total, magnitude = bags.fold(np.add, terms), bags.fold(np.add, np.abs(terms))
    rounding = bounds.sum_error(magnitude, bags.sizes, dtype, step=bounds.quantum(terms), roundings=1)
    error = carried + rounding
    overflows = np.abs(total) + error > dtypes.format_of(dtype).max
    if bags.mode == "mean":
        divisor = np.maximum(bags.sizes, 1)
        total, error = total / divisor, (error + 3 * dtypes.format_of(dtype).eps * np.abs(total)) / divisor
    expected = within(total, dtype, error, "a sum of rows in any order")
    if bags.mode == "mean" and (overflows := overflows & np.isfinite(total)).any():
        expected = expected.overflowing_where(overflows)
    return table.reference(expected)


@gradient_oracle("nn.functional.embedding_bag")
def embedding_bag_gradient(incoming: list[Data], weight: Array, indices: Array, **options: Any) -> Any:
    bags = Bags(weight, indices, options)
    if bags.mode == "max":
        return NotImplemented  # its backward is its derivative
    each = bags.shares(incoming[0])
    gradients = {weight: _weight_gradient(weight, indices, each * bags.factors, options)}
    if bags.scales is not None:
        along = (each * _Table(weight, indices, options).values[bags.rows]).sum(1) * bags.counted
        gradients[bags.scales] = along.reshape(bags.scales.shape)
    return gradients
