"""The gradient of an element that many indices read is a sum by index, and so may be made in 16 bits."""

from collections.abc import Sequence

import numpy as np
import torch

from torchstone.operators import Array, Call, Data, array, dtypes, reference
from torchstone.operators.indexing.bags import Bags, counted_in, fold_rows
from torchstone.operators.indexing.places import positions

#: The bound that all gradients have takes in the roundings of so many terms.
_FEW = 8


def error_of_sums(x: Array, places: Data, terms: Data) -> Data:
    """Each addition rounds a partial sum, which is at most all the terms of one sign together."""
    places, terms = places.ravel(), terms.ravel()
    counts = np.bincount(places, minlength=x.size)
    largest = np.maximum(*(np.bincount(places, np.maximum(sign * terms, 0), x.size) for sign in (1, -1)))
    return (np.maximum(counts - _FEW, 0) * dtypes.format_of(x.dtype).eps / 2 * largest).reshape(x.shape)


def of_reading(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    """The same call on the positions of the elements tells where each result is from."""
    x = call.args[0]
    if x.dtype not in dtypes.HALVES or not x.size:
        return {}
    numbered = array(positions(x), torch.int64)
    places = reference(call.mapped("", lambda y: numbered if y is x else y)).result.values
    return {x: error_of_sums(x, np.minimum(places, x.size - 1), incoming[0])}


def of_embedding(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    (weight, indices), options, is_bag = call.args, call.kwargs, call.op.name.endswith("bag")
    if weight.dtype not in dtypes.HALVES:
        return _of_equal_terms(weight, Bags(weight, indices, options), incoming[0]) if is_bag else {}
    rows, counted = indices.data.ravel(), counted_in(weight, indices, options)
    if is_bag:
        bags = Bags(weight, indices, options)
        terms = bags.shares(incoming[0]) * bags.factors
        if bags.mode == "max":  # a bag gives its gradient to a row once, and only where that is its greatest
            taken = weight.data[rows]
            counted = counted & (np.arange(rows.size)[:, None] == _firsts(bags, taken)[bags.bag]).T
    else:
        terms = incoming[0].reshape(rows.size, weight.shape[1])
    chosen = np.broadcast_to(counted, terms.shape[::-1]).T
    if options.get("scale_grad_by_freq"):
        terms = terms / np.bincount(rows)[rows, None]
    return {weight: error_of_sums(weight, positions(weight)[rows][chosen], terms[chosen])}


def _of_equal_terms(weight: Array, bags: Bags, incoming: Data) -> dict[Array, Data]:
    """A bag that names a row many times adds one term again and again, whose roundings do not cancel."""
    if bags.mode == "max":
        return {}
    rows, terms = bags.rows[bags.counted], (bags.shares(incoming) * bags.factors)[bags.counted]
    distinct = np.unique(bags.bag[bags.counted] * len(weight.data) + rows) % len(weight.data)
    repeats = np.bincount(rows, minlength=len(weight.data)) - np.bincount(
        distinct, minlength=len(weight.data)
    )
    sizes = fold_rows(np.add, np.zeros(weight.shape), rows, np.abs(terms))
    return {weight: np.maximum(repeats - _FEW, 0)[:, None] * dtypes.format_of(weight.dtype).eps / 4 * sizes}


def _firsts(bags: Bags, taken: Data) -> Data:
    """For each bag and feature, the first of its indices that has the greatest value."""
    is_greatest = taken == bags.fold(np.maximum, taken, -np.inf)[bags.bag]
    return bags.fold(np.minimum, np.where(is_greatest, np.arange(len(taken))[:, None], np.inf), np.inf)
