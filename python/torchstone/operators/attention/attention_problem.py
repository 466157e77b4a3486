"""The arguments of any fused entry, read as one dense attention with an additive mask."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from torchstone.operators import Array, Data
from torchstone.operators.attention.attention_entries import LOGSUMEXP_TILE, Entry

#: Values of `custom_mask_type`.
TOP_LEFT, BOTTOM_RIGHT = 1, 2


def _first(arguments: Mapping[str, Any], *names: str) -> Any:
    """Schemas have several names for one thing."""
    return next((arguments[name] for name in names if arguments.get(name) is not None), None)


def _places(starts: Data) -> tuple[Data, Data]:
    """Of each packed element: its sequence, and its position in that."""
    sequence = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    return sequence, np.arange(starts[-1]) - starts[sequence]


class Problem:
    """Its arrays are (batch, heads, positions, features). Packed sequences are one row of the batch."""

    def __init__(
        self, entry: Entry, query: Array, key: Array, value: Array, others: Mapping[str, Any]
    ) -> None:
        self._entry, self._others, self.dtype = entry, others, query.dtype
        starts = _first(others, "cum_seq_q", "cu_seqlens_q"), _first(others, "cum_seq_k", "cu_seqlens_k")
        self.is_packed = starts[0] is not None
        self._lacks_batch = query.ndim == 3
        keys, values = key.data, value.data
        if (table := others.get("block_table")) is not None:
            slots = zip(table.data, np.diff(starts[1].data), strict=True)
            rows = [
                (pages[:, None] * key.shape[1] + np.arange(key.shape[1])).ravel()[:n] for pages, n in slots
            ]
            keys, values = (x.reshape(-1, *x.shape[2:])[np.concatenate(rows)] for x in (keys, values))
        self.queries, keys, values = map(self.dense, (query.data, keys, values))
        self.group = self.queries.shape[1] // keys.shape[1]
        self.keys, self.values = (x.repeat(self.group, axis=1) for x in (keys, values))
        self._query_starts, self._key_starts = (
            np.array([0, x.shape[2]]) if given is None else given.data
            for given, x in zip(starts, (self.queries, keys), strict=True)
        )
        scale = others.get("scale")
        self.scale: float = 1 / math.sqrt(query.shape[-1]) if scale is None else scale

    def dense(self, data: Data) -> Data:
        """From the entry's order of dimensions."""
        data = data[None] if self._lacks_batch else data
        return data.swapaxes(1, 2) if self._entry.is_inner else data

    def native(self, data: Data) -> Data:
        """The inverse of `dense`."""
        data = data.swapaxes(1, 2) if self._entry.is_inner else data
        return np.ascontiguousarray(data[0] if self._lacks_batch else data)

    def statistic(self, rows: Data, padding: float) -> Data:
        """One number for each query, (batch, heads, positions), in the shape of the entry's logsumexp."""
        if self._entry.kernel == "cudnn":
            return rows[..., None]
        if self._entry.kernel != "efficient":
            return rows[0] if self.is_packed else rows
        parts = np.split(rows, self._query_starts[1:-1], axis=-1)
        longest = self._others["max_seqlen_q"] if self.is_packed else rows.shape[-1]
        longest += -longest % LOGSUMEXP_TILE
        tails = (np.full((*x.shape[:2], longest - x.shape[2]), padding, rows.dtype) for x in parts)
        return np.concatenate([np.concatenate(pair, axis=-1) for pair in zip(parts, tails, strict=True)])

    def _window(self) -> tuple[float, float, bool]:
        """How far a query sees to the left and right of its diagonal, and whether that ends bottom right."""
        others = self._others
        sizes = others.get("window_size_left"), others.get("window_size_right")
        left, right = (math.inf if size is None or size < 0 else size for size in sizes)
        if others.get("window_size"):
            left = others["window_size"] - 1
        if others.get("is_causal") or others.get("custom_mask_type"):
            right = 0
        return left, right, self._entry.kernel == "flash" or others.get("custom_mask_type") == BOTTOM_RIGHT

    @cached_property
    def visible(self) -> Data:
        """Which keys each query sees, apart from the bias."""
        (sequence, row), (key_sequence, column) = _places(self._query_starts), _places(self._key_starts)
        used = _first(self._others, "seqused_k", "seqlen_k")
        lengths = np.diff(self._key_starts) if used is None else used.data
        left, right, is_bottom_right = self._window()
        if is_bottom_right:
            row = row + (lengths - np.diff(self._query_starts))[sequence]
        ahead = column - row[:, None]
        is_own = (sequence[:, None] == key_sequence) & (column < lengths[key_sequence])
        return np.asarray(is_own & (ahead >= -left) & (ahead <= right))

    @cached_property
    def bias(self) -> Data:
        given = _first(self._others, "attn_mask", "attn_bias", "bias")
        return np.where(self.visible, 0.0 if given is None else given.data, -np.inf)

    def saved(self) -> tuple[Data, Data]:
        """The result and the logsumexp of each row. That of a row without keys is 0, as on the CPU."""
        scores = self.queries @ self.keys.swapaxes(-1, -2) * self.scale + self.bias
        top = np.nan_to_num(scores.max(axis=-1, keepdims=True), neginf=0)
        with np.errstate(under="ignore"):
            terms = np.exp(scores - top)
            total = np.maximum(terms.sum(axis=-1, keepdims=True), 1)
            return terms @ self.values / total, (top + np.log(total))[..., 0]
