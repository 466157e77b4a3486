"""Seeded values for a recorded call's operands, of the kind that its operator takes."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes
from torchstone.core.arrays import Array, array
from torchstone.core.dtypes import Data
from torchstone.core.layouts import Shape
from torchstone.models.replay.aten_calls import AtenCall, TensorSpec, tensors_in
from torchstone.operators.families import catalogue
from torchstone.operators.references import oracle_of

#: A large operand repeats after so many elements: a prime, and near enough for zlib to see it in a script.
_PERIOD = 4051
_MOST_UNREPEATED = 2**16
#: In a longer sum, the bound on rounding would hide the loss of a term, so its terms are whole numbers.
_MOST_ROUNDED_TERMS = 256
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "_addmm_activation", "_grouped_mm", "mv", "addmv", "dot")
_SUMS = (
    *_PRODUCTS,
    "sum",
    "mean",
    "cumsum",
    "convolution",
    "convolution_backward",
    "_foreach_norm",
    "linalg_vector_norm",
)
#: Their results depend on which element is greatest, so few may be equal.
_ORDERING = ("sort", "topk", "argmax", "argmin", "max", "min", "amax", "amin", "aminmax")
#: Statistics of many elements would all be alike, so the values' spread varies along this dimension.
_SPREAD_ALONG = {"native_batch_norm": 1, "native_group_norm": 1, "_weight_norm_interface": 0}
#: The range of an argument's values, by its name or by `packet.name`.
_RANGES = {
    name: limits
    for limits, names in {
        (0.25, 4.0): """
            sqrt.self rsqrt.self log.self log2.self log10.self log1p.self reciprocal.self pow.self xlogy.other
            div.other floor_divide.other remainder.other fmod.other addcdiv.tensor2 native_dropout.input
            multinomial.self running_var save_invstd rstd exp_avg_sqs max_exp_avg_sqs grad_scale total_weight
            nll_loss_forward.weight nll_loss_backward.weight nll_loss2d_forward.weight
            nll_loss2d_backward.weight saved_norms state_sums lgamma.self digamma.self
        """,
        (1.25, 4.0): "acosh.self",
        (0.0625, 0.9375): """
            logit.self logit_backward.self bernoulli.self bernoulli.p sigmoid_backward.output lr
            binary_cross_entropy.self binary_cross_entropy.target binary_cross_entropy_with_logits.target
            binary_cross_entropy_backward.self binary_cross_entropy_backward.target
        """,
        (-0.9375, 0.9375): "asin.self acos.self atanh.self erfinv.self tanh_backward.output grid",
        (0.875, 1.125): "cumprod.self prod.self",
        (0.0, 0.0): "found_inf",
    }.items()
    for name in names.split()
}


class _Maker:
    def __init__(self, call: AtenCall, draw: Draw) -> None:
        self._call, self._draw, self._named = call, draw, call.named
        self.made: dict[TensorSpec, Array] = {}

    def make(self, name: str, x: TensorSpec) -> Array:
        """Where a stride is 0, the values are alike."""
        stored = tuple(1 if x.strides and not x.strides[dim] else n for dim, n in enumerate(x.shape))
        values = self._values(name, x, tuple(map(min, stored, x.shape)))
        return replace(array(np.broadcast_to(values, x.shape), x.dtype), host=x.host)

    def _values(self, name: str, x: TensorSpec, shape: Shape) -> Data:
        packet = self._call.packet.removeprefix("_foreach_")
        limits = _RANGES.get(f"{packet}.{name}") or _RANGES.get(name)
        if name == "attn_mask":
            return self._attention_mask(shape, x.dtype)
        if name in ("boundaries", "sorted_sequence") and not self._named.get("sorter"):
            return np.sort(self._draw.ordinary(shape, x.dtype).data, axis=-1)
        if x.dtype == torch.bool:
            return _repeating(shape, lambda size: self._draw.mask(size, self._share_of_true(name)).data)
        if not dtypes.is_inexact(x.dtype):
            return self._integers(name, x, shape, positive=limits is not None)
        if name == "state_steps":
            return self._draw.integers(shape, x.dtype, 1, 9).data
        if name == "output" and "softmax" in packet:  # rows that add up to about 1
            width, values = (
                x.shape[self._named["dim"]] if x.ndim else 1,
                self._ordinary(shape, x.dtype, 0.25, 1.75),
            )
            return values - 0.6875 * width.bit_length() if "log" in packet else values / max(width, 1)
        if name == "self" and (pool := re.search(r"max_pool(\d)d", packet)):
            return self._unlike_in_windows(shape, int(pool[1]))
        if name in ("input", "v") and packet in _SPREAD_ALONG and x.ndim > 1:
            return self._ordinary(shape, x.dtype, -2, 2) * self._spreads(shape, _SPREAD_ALONG[packet])
        if packet in _ORDERING:
            return self._draw.rng("thin tails", shape).random((4, *shape)).sum(axis=0) * 4 - 8
        if self._call.packet in _SUMS and (terms := self._terms()) > _MOST_ROUNDED_TERMS:
            return self._whole_terms(x, shape, terms)
        # Saved statistics are cast to the dtype that the device's forward kernel would have given them.
        is_saved = name in ("mean", "rstd", "save_mean", "save_invstd") and packet.endswith("norm_backward")
        return self._ordinary(
            shape, self._named["input"].dtype if is_saved else x.dtype, *(limits or (-2, 2))
        )

    def _ordinary(self, shape: Shape, dtype: torch.dtype, low: float, high: float) -> Data:
        return _repeating(shape, lambda size: self._draw.ordinary(size, dtype, low, high).data)

    def _spreads(self, shape: Shape, dim: int) -> Data:
        """A factor for each channel, or group of them."""
        groups = min(self._named.get("group", shape[dim]), shape[dim])
        factors = np.repeat(0.5 ** self._draw.indices(groups, 3).data, shape[dim] // max(groups, 1))
        return factors.reshape(-1, *[1] * (len(shape) - 1 - dim))

    def _unlike_in_windows(self, shape: Shape, rank: int) -> Data:
        """No usual window has two maxima. bfloat16 holds so many values."""
        side = 15 if rank == 2 else 6
        places = sum(x % side * side**n for n, x in enumerate(np.indices(shape[-rank:], sparse=True)))
        shifts = self._draw.indices((*shape[:-rank], *[1] * rank), side**rank).data
        return self._draw.permutation(side**rank).data[(places + shifts) % side**rank] / 8 - 14

    def _terms(self) -> int:
        call = self._call
        if call.packet in _PRODUCTS:
            return call.tensors[0 if call.packet == "_grouped_mm" else -min(2, len(call.tensors))].shape[-1]
        if call.packet == "convolution":
            return math.prod(self._named["weight"].shape[1:])
        return max(x.size for x in call.tensors)

    def _whole_terms(self, x: TensorSpec, shape: Shape, terms: int) -> Data:
        """Every partial sum is exact. In float32, one factor has as many bits as that allows."""
        factors = self._call.tensors
        is_wide = (
            x.dtype == torch.float32
            and self._call.packet in _PRODUCTS
            and x is factors[-1]
            and len(factors) > 1
        )
        most = max(min((2**24 - 1) // terms, 2**13) // 2, 1) if is_wide else 1
        return _repeating(
            shape, lambda size: 2 * self._draw.integers(size, torch.int64, 1 - most, most).data - 1
        )

    def _share_of_true(self, name: str) -> float:
        """`masked_scatter` needs an element of its source for each."""
        if self._call.packet == "masked_scatter":
            return min(self._named["source"].size / max(self._named["self"].size, 1) / 4, 0.5)
        return 0.5

    def _attention_mask(self, shape: Shape, dtype: torch.dtype) -> Data:
        """Every query sees the first key."""
        seen = _repeating(shape, lambda size: self._draw.mask(size, 0.75).data) | (np.arange(shape[-1]) == 0)
        if dtype == torch.bool:
            return seen
        values = self._ordinary(shape, dtype, -2, 2)
        return values if self._call.backward else np.where(seen, values, -np.inf)

    def _integers(self, name: str, x: TensorSpec, shape: Shape, *, positive: bool) -> Data:
        call, named = self._call, self._named
        if name == "indices" and call.packet.endswith("_with_indices_backward"):
            return self._winners()
        if name == "offs":
            return self._offsets(x)
        if (count := _indexed_size(call, name, x)) is None:
            low, high = (1, 9) if positive else x.range or (0, 40)
            return _repeating(shape, lambda size: self._draw.integers(size, x.dtype, low, high).data)
        low, high = x.range or (0, count - 1)
        low, high = (
            min(max(n, -count if call.packet.startswith("index") else 0), count - 1) for n in (low, high)
        )
        if call.packet in ("scatter", "index_copy", "index_put", "_index_put_impl") and not named.get(
            "accumulate"
        ):
            return self._distinct(shape, min(max(low, 0), count - 1), high, count)
        values = self._draw.integers(shape, torch.int64, low, max(low, high)).data
        values.flat[:1], values.flat[-1:] = low, high
        if name == "target" and values.size > 4:
            values.flat[values.size // 2] = named["ignore_index"]
        return values

    def _distinct(self, shape: Shape, low: int, high: int, count: int) -> Data:
        """With two writes to one place, either may win."""
        if self._call.packet != "scatter" or not shape:
            lines, length = 1, math.prod(shape)
        else:
            dim = self._named["dim"] % len(shape)
            lines, length = math.prod(shape) // max(shape[dim], 1), shape[dim]
        low, high = (low, high) if high - low + 1 >= length else (0, count - 1)
        order = np.resize(self._draw.permutation(high - low + 1).data, length)
        shifts = self._draw.indices((lines, 1), high - low + 1).data
        values = low + (order + shifts) % max(high - low + 1, 1)
        if lines == 1:
            return values.reshape(shape)
        return np.moveaxis(values.reshape(*shape[:dim], *shape[dim + 1 :], length), -1, dim)

    def _offsets(self, x: TensorSpec) -> Data:
        """Groups of a grouped product end at multiples of 16, and the last at the end."""
        left, right = self._call.tensors[:2]
        total = (
            left.shape[-1]
            if left.ndim == right.ndim
            else left.shape[0]
            if left.ndim == 2
            else right.shape[-1]
        )
        ends = np.sort(self._draw.indices(x.size, total // 16 + 1).data) * 16
        ends[-1:] = total
        return ends

    def _winners(self) -> Data:
        """A pooling's backward kernel may look for an index only in its window, so these are true ones."""
        call = self._call
        oracle: Any = oracle_of(catalogue()[f"aten.{call.packet.removesuffix('_backward')}"])
        return oracle(self.made[call.args[1]], *call.args[2:-1])[1].values


def _repeating(shape: Shape, make: Callable[[Shape], Data]) -> Data:
    count = math.prod(shape)
    return make(shape) if count <= _MOST_UNREPEATED else np.resize(make((_PERIOD,)), count).reshape(shape)


def _indexed_size(call: AtenCall, name: str, x: TensorSpec) -> int | None:
    """How many places an argument may point to, if it holds indices."""
    named, first = call.named, call.tensors[0]
    if name == "index":
        return first.shape[named["dim"]] if first.ndim else 1
    if name == "target" and call.packet.startswith("nll_loss"):
        return named["self"].shape[min(1, named["self"].ndim - 1)]
    if name != "indices":
        return None
    if call.packet.startswith("embedding"):
        return named["weight"].shape[0] if call.packet == "embedding" else named["num_weights"]
    dims = [each for i in named["indices"] for each in [i] * (i.ndim if i and i.dtype == torch.bool else 1)]
    return min(size for size, i in zip(first.shape, dims, strict=False) if i is x)


def operands_of(call: AtenCall, draw: Draw) -> dict[TensorSpec, Array]:
    maker = _Maker(call, draw)
    # A tensor in two roles gets the values of the more demanding, which is mostly the later.
    names = {x: name for name, argument in call.named.items() for x in tensors_in(argument)}
    for x in call.tensors:
        maker.made[x] = maker.make(names[x], x)
    return maker.made
