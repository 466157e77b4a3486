"""What the backward passes of padding and resampling may lose beyond the shared tolerance.

Each sends the incoming gradient back along the forward pass's weights, so it has those weights' errors.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Call, Data, bounds, dtypes, finite_part
from torchstone.operators.spatial import grid_sample_oracles
from torchstone.operators.spatial.filters import CUBIC, LINEAR
from torchstone.operators.spatial.geometry import OUTSIDE, flat_taps
from torchstone.operators.spatial.grid_sample_calls import MODES, PADDINGS
from torchstone.operators.spatial.interpolation_oracles import PLANS
from torchstone.operators.spatial.padding_oracles import padded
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


def of_interpolation(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    """A weight near 0 is off by as much as its coordinate is. In 16 bits, that is far below a rounding."""
    x = call.args[0]
    if x.dtype in dtypes.HALVES or not x.size:
        return {}
    magnitude = np.abs(incoming[0])
    error = np.zeros(magnitude.shape)
    for dim, step in enumerate(PLANS[call.op.name](*call.args, **call.kwargs).passes, 2):
        error = along(error, step.absolute.T, dim) + along(magnitude + error, step.slack.T, dim)
        magnitude = along(magnitude, step.absolute.T, dim)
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
