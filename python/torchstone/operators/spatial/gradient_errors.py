"""What the backward passes of padding, pooling and resampling may lose beyond the shared tolerance.

Each sends the incoming gradient back along the forward pass's weights, so it has those weights' errors.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Call, Data, bounds, dtypes, finite_part, reference
from torchstone.operators.spatial import grid_sample_oracles
from torchstone.operators.spatial.filters import CUBIC, LINEAR
from torchstone.operators.spatial.geometry import OUTSIDE, Window, adaptive, flat_taps, sliding
from torchstone.operators.spatial.grid_sample_calls import MODES, PADDINGS
from torchstone.operators.spatial.interpolation_oracles import PLANS
from torchstone.operators.spatial.padding_oracles import padded
from torchstone.operators.spatial.pooling_oracles import adder_of
from torchstone.operators.spatial.scattering import back_through, to_places
from torchstone.operators.spatial.separable import along

#: The shared tolerance has room for a sum of so many terms.
_FEW_TERMS = 8


def _scattered(magnitude: Data, terms: Data, dtype: torch.dtype) -> Data:
    """A GPU adds each term to the gradient atomically, so in the tensor's own dtype, even in 16 bits."""
    return np.maximum(terms - _FEW_TERMS, 0) / 2 * bounds.store_error(dtype) * magnitude


def of_padding(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    x, pad, mode = (*call.args, *call.kwargs.values())[:3]
    places = Array(np.arange(x.size).reshape(x.shape), torch.int64)
    sources = padded(places, pad, mode).values.ravel()
    magnitude, terms = (np.bincount(sources, w, x.size) for w in (np.abs(incoming[0]).ravel(), None))
    return {x: _scattered(magnitude, terms, x.dtype).reshape(x.shape)}


def of_maxima(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    """The same call on the ranks of the elements tells where each maximum is from."""
    x = call.args[0]
    if x.dtype not in dtypes.HALVES or not x.size:
        return {}
    order = x.data.argsort(axis=None)
    ranks = Array(1.0 * order.argsort().reshape(x.shape), torch.float64)
    greatest = reference(call.mapped("", lambda y: ranks if y is x else y)).outputs[0].values
    send = to_places(order[np.maximum(greatest, 0).astype(np.int64).ravel()], x.shape)
    return {x: _scattered(send(np.abs(incoming[0])), send(1.0 * (incoming[0] != 0)), x.dtype)}


def _sliding(
    rank: int,
    x: Array,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> tuple[tuple[Window, ...], int | None]:
    return sliding(x.shape[-rank:], kernel_size, stride, padding, 1, ceil_mode), divisor_override


def of_means(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    """Of average pooling, and of interpolation by area. Counting the padding only makes the terms smaller."""
    x, name, sizes = call.args[0], call.op.name, np.abs(incoming[0])
    if x.dtype not in dtypes.HALVES or not sizes.size:
        return {}
    rank = int(name[-2]) if "pool" in name else x.ndim - 2
    windows: tuple[Window, ...] = adaptive(x.shape[-rank:], sizes.shape[-rank:])
    divisor: Any = None
    if name.startswith("nn.functional.avg_pool"):
        windows, divisor = _sliding(rank, *call.args, **call.kwargs)
    adders = [adder_of(window) for window in windows]
    divisor = divisor or np.maximum(reduce(np.multiply.outer, [np.diff(adder.indptr) for adder in adders]), 1)
    send = back_through(adders)
    return {x: _scattered(send(sizes / abs(divisor)), send(1.0 * (sizes != 0)), x.dtype)}


def of_interpolation(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    """A weight near 0 is off by as much as its coordinate is."""
    x = call.args[0]
    if not x.size:
        return {}
    magnitude, passes = np.abs(incoming[0]), PLANS[call.op.name](*call.args, **call.kwargs).passes
    error = np.zeros(magnitude.shape)
    for dim, step in enumerate(passes, 2):
        error = along(error, step.absolute.T, dim) + along(magnitude + error, step.slack.T, dim)
        magnitude = along(magnitude, step.absolute.T, dim)
    if x.dtype in dtypes.HALVES:
        terms = back_through([1.0 * (step.absolute != 0) for step in passes])(1.0 * (incoming[0] != 0))
        error = error + _scattered(magnitude, terms, x.dtype)
    return {x: error}


def _style(
    mode: Any = "bilinear", padding_mode: Any = "zeros", align_corners: Any = None
) -> tuple[str, str, bool]:
    if isinstance(mode, str):
        return mode, padding_mode, bool(align_corners)
    return MODES[mode], PADDINGS[padding_mode], bool(align_corners)


def of_grid_sampling(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    """Weights as in the forward pass. The slopes of a cubic's weights cancel too, for the grid's gradient."""
    x, grid, *options = call.args
    mode, padding, aligned = _style(*options, **call.kwargs)
    if not incoming[0].size:
        return {}
    kind = CUBIC if mode == "bicubic" else LINEAR
    dims, located = grid_sample_oracles.coordinates(x, grid, padding, align_corners=aligned)
    if mode == "nearest":
        pairs = zip(dims, located, strict=True)
        tables = [dim.taps(np.rint(dim.fold(positions)))[..., None] for dim, (positions, _) in pairs]
        weights, slack = np.ones(tables[0].shape), np.zeros(tables[0].shape)
    else:
        tables, weights = grid_sample_oracles.stencil(dims, located, kind)
        slack = kind.slope * np.sum([drift for _, drift in located], axis=0)[..., None] + np.zeros(
            weights.shape
        )
    noise = CUBIC.noise / 2 * bounds.store_error(x.dtype) if mode == "bicubic" else 0
    taps = flat_taps(x.shape[2:], [table[..., None, :] for table in tables]).reshape(weights.shape)[:, None]
    size, seeds = math.prod(x.shape[2:]), np.abs(incoming[0]).reshape(*x.shape[:2], -1, 1)
    places = (np.arange(x.size // size).reshape(*x.shape[:2], 1, 1) * size + np.maximum(taps, 0)).ravel()

    def sent(factors: Data, values: Data = seeds) -> Data:
        terms = values * (factors[:, None] * (taps != OUTSIDE))
        return np.bincount(places, terms.ravel(), x.size).reshape(x.shape)

    terms = sent(weights != 0, seeds != 0)
    errors = {x: sent(slack + noise) + _scattered(sent(np.abs(weights)), terms, x.dtype)}
    if noise:
        elements = np.abs(finite_part(x.data)).ravel()[places].reshape(*seeds.shape[:3], -1) * (
            taps != OUTSIDE
        )
        usual = (seeds * elements).mean(axis=-1).sum(axis=1).reshape(*grid.shape[:-1], 1)
        errors[grid] = 2 * noise * usual * np.array(x.shape[:1:-1]) / 2
    return errors
