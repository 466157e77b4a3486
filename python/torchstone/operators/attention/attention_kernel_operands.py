"""Builds the call of a fused entry from a description that all entries share."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Data,
    Draw,
    Operator,
    Shape,
    array,
    dtypes,
    explicit,
    layouts,
    tiled,
)
from torchstone.operators.attention.attention_entries import ENTRIES, Entry
from torchstone.operators.attention.attention_operands import heavy_values, kept_keys, stored, with_scores
from torchstone.operators.attention.attention_problem import BOTTOM_RIGHT, Problem

#: The least page of keys that CUDA's flash kernel takes.
PAGE = 256
#: Each row of the memory-efficient kernel's bias starts at a multiple of this.
_ALIGNMENT = 8
_SPLIT = (0, 2, 1, 3)


@dataclass(frozen=True)
class Setting:
    """What an entry has no argument for is ignored. Lengths give way to what its kernel needs."""

    batch: int = 2
    #: Those of keys and values. Each serves a `group` of queries' heads.
    heads: int = 3
    group: int = 1
    queries: int = 5
    keys: int = 7
    width: int = 64
    value_width: int | None = None
    scale: float | None = None
    scores: str = "ordinary"
    storage: str = "any"
    causal: int = 0
    #: How many keys a query sees to the left and right of its diagonal; -1 for all.
    window: tuple[int, int] | None = None
    #: `finite`, `float32`, or a pattern of `kept_keys` with -inf for the others.
    bias: str | None = None
    #: The bias's dimensions, from the batch to the keys. One that is broadcast is a 1.
    bias_shape: str = "nnnn"
    #: Packed sequences have several lengths. In `slots` unused keys follow them.
    packing: Literal["dense", "packed", "slots", "paged"] = "dense"
    #: How far the stated greatest lengths of packed sequences exceed the true ones.
    slack: int = 0
    logsumexp: bool = True
    splits: int | None = None
    wanted: tuple[bool, ...] = (True,) * 4
    shared_storage: bool = False
    #: The incoming gradient's order of dimensions is not that of the result.
    other_gradient: bool = False


def argument_names(op: Operator) -> list[str]:
    return [argument.name for argument in op.info.op._schema.arguments]


def _lengths(entry: Entry, setting: Setting, draw: Draw) -> tuple[list[int], list[int]]:
    """Of the queries and keys of each sequence. One has the setting's own."""
    count = 1 if setting.packing == "dense" else setting.batch
    queries, keys = (
        np.array([most, *(1 + draw.indices(count - 1, most).data)])
        for most in (setting.queries, setting.keys)
    )
    is_bottom_right = setting.causal == BOTTOM_RIGHT or (setting.causal and entry.kernel == "flash")
    if setting.window or (is_bottom_right and (entry.is_backward or entry.kernel == "efficient")):
        queries, keys = np.minimum(queries, keys), np.maximum(queries, keys)
    if (
        setting.shared_storage
        or (setting.causal and entry.kernel == "cudnn")
        or (setting.window and entry.kernel == "efficient" and entry.is_backward)
    ):
        queries = keys = np.sqrt(queries * keys).astype(np.int64)
    return np.roll(queries, 1).tolist(), np.roll(keys, 1).tolist()


def _starts(lengths: list[int]) -> Array:
    return array(np.cumsum([0, *lengths]), torch.int32)


def _native(entry: Entry, setting: Setting, x: Array) -> Array:
    """From (batch, heads, positions, features). A plain operand is plain in the entry's order too."""
    if not entry.is_inner:
        return x
    order = _SPLIT[1:] if entry.kernel == "flash" and setting.packing != "dense" else _SPLIT
    data = np.ascontiguousarray(x.data.transpose(_SPLIT)).reshape([x.shape[dim] for dim in order])
    if x.layout is layouts.PLAIN:
        return Array(data, x.dtype)
    strides = x.layout.strides(x.shape)
    return Array(data, x.dtype, explicit([strides[dim] for dim in order], x.layout.offset))


def _bias(entry: Entry, setting: Setting, full: Shape, dtype: torch.dtype, draw: Draw) -> Array | None:
    if setting.bias is None:
        return None
    signs = setting.bias_shape
    shape = tuple(size if sign == "n" else 1 for sign, size in zip(signs, full[-len(signs) :], strict=True))
    dtype = torch.float32 if setting.bias == "float32" and dtype in dtypes.HALVES else dtype
    bias = tiled(shape, lambda shape: draw.ordinary(shape, dtype, -2, 2))
    if setting.bias not in ("finite", "float32"):
        kept = kept_keys(shape, setting.bias, draw)
        if entry.defines_blind_rows:
            kept = kept & draw.mask((*shape[:-1], 1), 0.9).data
        elif setting.causal:
            kept = np.ones(shape, np.bool_) if shape[-2] < full[-2] else kept | _diagonal(setting, *full[-2:])
        bias = bias.like(np.where(kept, bias.data, -np.inf), dtype)
    if entry.kernel != "efficient":
        return bias
    padded = layouts.dense_strides((*shape[:-1], shape[-1] + -shape[-1] % _ALIGNMENT))
    strides = [
        stride if size == whole else 0 for stride, size, whole in zip(padded, shape, full, strict=True)
    ]
    layout = replace(explicit(strides), overlaps=0 in strides)
    return Array(np.broadcast_to(bias.data, full).copy(), dtype, layout)


def _diagonal(setting: Setting, queries: int, keys: int) -> Data:
    """The last key that each query of a causal call sees."""
    last = np.arange(queries) + (keys - queries if setting.causal == BOTTOM_RIGHT else 0)
    return np.asarray(np.arange(keys) == np.minimum(last, keys - 1)[:, None])


def _paged(cache: list[Array], lengths: list[int], draw: Draw) -> tuple[list[Array], Array]:
    """Packed keys and values, spread over shuffled pages. The rest of each page holds other values."""
    most = math.ceil(max(lengths) / PAGE)
    table = draw.permutation(len(lengths) * most).data.reshape(-1, most)
    rows = [
        (pages[:, None] * PAGE + np.arange(PAGE)).ravel()[:n] for pages, n in zip(table, lengths, strict=True)
    ]
    pools = []
    for x in cache:
        pool = np.full((table.size * PAGE, *x.shape[1:]), 3.0)
        pool[np.concatenate(rows)] = x.data
        pools.append(Array(pool.reshape(table.size, PAGE, *x.shape[1:]), x.dtype))
    return pools, array(table, torch.int32)


def _options(
    entry: Entry, setting: Setting, queries: list[int], keys: list[int], slots: list[int]
) -> dict[str, Any]:
    """Under the names of all schemas."""
    is_packed = setting.packing != "dense"
    starts = [_starts(x) if is_packed else None for x in (queries, slots)]
    longest = [min(max(x) + setting.slack, sum(x)) for x in (queries, slots)]
    options: dict[str, Any] = {
        "dropout_p": 0.0,
        "is_causal": bool(setting.causal),
        "custom_mask_type": setting.causal,
        "return_debug_mask": False,
        "compute_log_sumexp": setting.logsumexp,
        "scale": setting.scale,
        "num_splits": setting.splits,
        "num_splits_key": setting.splits,
        "shared_storage_dqdkdv": setting.shared_storage,
        "bias_requires_grad": setting.wanted[3] and setting.bias is not None,
        "grad_input_mask": [*setting.wanted[:3], setting.wanted[3] and setting.bias is not None],
    }
    for side, start, most in zip("qk", starts, longest, strict=True):
        options |= {f"cum_seq_{side}": start, f"cu_seqlens_{side}": start, f"max_{side}": most}
        options[f"max_seqlen_{side}"] = most if is_packed or entry.is_backward else None
    if setting.packing in ("slots", "paged"):
        options["seqused_k"] = options["seqlen_k"] = array(keys, torch.int32)
    if setting.window:
        left, right = setting.window
        options |= {"window_size_left": left, "window_size_right": right, "window_size": left + 1}
    return options


def _in_order(x: Array, order: Shape) -> Array:
    strides = layouts.dense_strides(x.shape, order)
    return x if strides == layouts.dense_strides(x.shape) else x.laid_out(explicit(strides))


def _saved(entry: Entry, setting: Setting, problem: Problem, draw: Draw) -> tuple[Array, dict[str, Array]]:
    """The incoming gradient, and what forward leaves for backward, in the layouts that it gives them."""
    dtype, (result, logsumexp) = problem.dtype, problem.saved()
    out = array(problem.native(result), dtype)
    grad = tiled(out.shape, lambda shape: draw.ordinary(shape, dtype, -2, 2))
    statistic = array(problem.statistic(logsumexp, np.inf), dtypes.compute_type(dtype))
    plain = order = tuple(range(out.ndim))
    if not entry.is_inner:
        orders = {"split": _SPLIT, "packed": _SPLIT, "positions-first": (2, 0, 1, 3)}
        order = _SPLIT if entry.kernel == "efficient" else orders.get(setting.storage, plain)
    other = (*plain[:-3], plain[-2], plain[-3], plain[-1]) if order == plain else plain
    if entry.kernel == "flash":
        seed, offset = array([0, 0], torch.uint64), array(0, torch.uint64)
    else:
        seed, offset = array(0, torch.int64), array(0, torch.int64)
    saved = {
        "out": _in_order(out, order),
        "logsumexp": _in_order(statistic, (0, 2, 1)) if entry.kernel == "cpu" else statistic,
    }
    saved |= {"philox_seed": seed, "rng_state": seed, "philox_offset": offset, "unused": offset}
    return _in_order(grad, other if setting.other_gradient else order), saved


def fused_call(label: str, op: Operator, dtype: torch.dtype, draw: Draw, setting: Setting) -> Call:
    """The leading tensors are positional, and all else has its name."""
    entry, names, width = ENTRIES[op.name], argument_names(op), setting.width
    queries, keys = _lengths(entry, setting, draw)
    slots = [n + 1 + n % 5 for n in keys] if setting.packing == "slots" else keys
    batch = setting.batch if setting.packing == "dense" else 1
    group = 1 if entry.kernel == "efficient" or (entry.is_inplace and max(queries) == 1) else setting.group
    own, shared = (batch, setting.heads * group, sum(queries)), (batch, setting.heads, sum(slots))
    query, key = (
        tiled((*shape, width), lambda shape: draw.ordinary(shape, dtype, -1.5, 1.5))
        for shape in (own, shared)
    )
    query, key = with_scores(query, key, setting.scores, setting.scale or 1 / math.sqrt(width))
    value = heavy_values((*shared, setting.value_width or width), dtype, draw)
    query = stored(query, "any" if setting.storage.endswith("cache") else setting.storage)
    cache = [stored(x, setting.storage) for x in (key, value)]
    query, *cache = (_native(entry, setting, x) for x in (query, *cache))

    options = _options(entry, setting, queries, keys, slots)
    bias = _bias(entry, setting, (*own, shared[-1]), dtype, draw)
    options |= dict.fromkeys(("attn_mask", "attn_bias", "bias"), bias)
    if setting.packing == "paged":
        cache, options["block_table"] = _paged(cache, keys, draw)
    options = {name: x for name, x in options.items() if name in names}
    leading = []
    if entry.is_backward:
        grad, saved = _saved(entry, setting, Problem(entry, query, cache[0], cache[1], options), draw)
        leading, options = [grad], options | saved
    elif entry.is_inplace:
        layout = layouts.DENSE if query.layout is layouts.PLAIN else query.layout
        leading = [array(np.full(query.shape, np.nan), dtype).laid_out(layout).as_written()]
    defaults = {x.name: x.default_value for x in op.info.op._schema.arguments if x.has_default_value()}
    given = (name for name in names if name in options)
    keywords = {
        name: options[name] for name in given if name not in defaults or options[name] != defaults[name]
    }
    return Call(label, *leading, query, *cache, **keywords)
