"""CUDA's entries to fused attention, without dropout. `scaled_dot_product_attention` does not choose them."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchstone.sim.kernels import kernel

Maybe = Tensor | None
_LOGSUMEXP_TILE = 32


@dataclass
class _Attention:
    """One call. Its tensors are (batch, heads, positions, features), in float32."""

    #: By the names in the schema, with None for those that it lacks.
    given: dict[str, Any]
    is_flash: bool
    positions_first: bool

    def __post_init__(self) -> None:
        if self.get("dropout_p") or self.get("alibi_slopes") is not None:
            raise RuntimeError("sim's fused attention has neither dropout nor ALiBi")
        self.dtype = self.given["query"].dtype
        self.query, self.key, self.value = (self.inner(self.given[x]) for x in ("query", "key", "value"))
        self.group = self.query.shape[1] // self.key.shape[1]
        self.scale = self.query.shape[-1] ** -0.5 if self.get("scale") is None else self.get("scale")
        self.starts = self.get("cum_seq_q", "cu_seqlens_q")

    def get(self, *names: str) -> Any:
        return next((self.given[name] for name in names if self.given.get(name) is not None), None)

    def inner(self, x: Tensor) -> Tensor:
        x = x.float() if x.ndim == 4 else x.float()[None]
        return x.transpose(1, 2) if self.positions_first else x

    def outer(self, x: Tensor) -> Tensor:
        x = (x.transpose(1, 2) if self.positions_first else x).to(self.dtype)
        return x if self.given["query"].ndim == 4 else x[0]

    def sequences(self) -> Iterator[tuple[slice, slice, Tensor, Tensor]]:
        """The places of each one's queries and keys, and its keys and values for every head."""
        rows, columns = [0, self.query.shape[2]], [0, self.key.shape[2]]
        if self.starts is not None:
            rows, columns = self.starts.tolist(), self.get("cum_seq_k", "cu_seqlens_k").tolist()
        used, table = self.get("seqused_k", "seqlen_k"), self.get("block_table")
        for index, (start, end) in enumerate(itertools.pairwise(columns)):
            end = end if used is None else start + int(used[index])
            cache, keys = [self.key, self.value], slice(start, end)
            if table is not None:
                cache = [torch.cat(list(x[table[index].long()]), 1)[None] for x in cache]
                keys = slice(end - start)
            key, value = (x[:, :, keys].repeat_interleave(self.group, 1) for x in cache)
            yield slice(rows[index], rows[index + 1]), keys, key, value

    def scores(self, query: Tensor, key: Tensor) -> Tensor:
        scores = query @ key.mT * self.scale
        if (bias := self.get("attn_bias", "bias")) is not None:
            scores = scores + bias
        mask_type, left, right = map(self.get, ("custom_mask_type", "window_size_left", "window_size_right"))
        diagonal = key.shape[2] - query.shape[2] if self.is_flash or mask_type == 2 else 0
        right = 0 if mask_type or self.get("is_causal") else right
        left = self.get("window_size") - 1 if self.get("window_size") else left
        seen = torch.ones(scores.shape[-2:], dtype=torch.bool)
        if right is not None and right >= 0:
            seen = seen.tril(diagonal + right)
        if left is not None and left >= 0:
            seen = seen.triu(diagonal - left)
        return scores.masked_fill(~seen, -math.inf)

    def forward(self) -> tuple[Tensor, list[Tensor]]:
        """The result, and the logsumexp of each sequence."""
        results, statistics = [], []
        for rows, _, key, value in self.sequences():
            scores = self.scores(self.query[:, :, rows], key)
            logsumexp = scores.logsumexp(-1, keepdim=True)
            results.append(scores.softmax(-1).masked_fill(logsumexp == -math.inf, 0) @ value)
            statistics.append(logsumexp[..., 0])
        return self.outer(torch.cat(results, 2)), statistics

    def backward(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The gradients of query, key, value and the scores, from the saved result and logsumexp."""
        grad, out = self.inner(self.get("grad_out", "grad_out_")), self.inner(self.given["out"])
        of_query, of_key, of_value = map(torch.zeros_like, (self.query, self.key, self.value))
        for index, (rows, keys, key, value) in enumerate(self.sequences()):
            query, incoming, saved = self.query[:, :, rows], grad[:, :, rows], self.given["logsumexp"]
            if self.starts is not None:
                saved = saved[None, :, rows] if self.is_flash else saved[index, None]
            weights = (self.scores(query, key) - saved.flatten(2)[:, :, : query.shape[2], None]).exp()
            of_scores = weights * (incoming @ value.mT - (incoming * out[:, :, rows]).sum(-1, keepdim=True))
            of_query[:, :, rows] = of_scores @ key * self.scale
            for total, each in (
                (of_key, of_scores.mT @ query * self.scale),
                (of_value, weights.mT @ incoming),
            ):
                total[:, :, keys] = each.unflatten(1, (-1, self.group)).sum(2)
        return self.outer(of_query), self.outer(of_key), self.outer(of_value), of_scores.to(self.dtype)


def _entries(*overloads: str) -> Callable[[Callable[[_Attention], Any]], None]:
    def register(function: Callable[[_Attention], Any]) -> None:
        for overload in overloads:

            def run(*args: Any, _overload: str = overload, **kwargs: Any) -> Any:
                names = (x.name for x in getattr(torch.ops.aten, _overload).default._schema.arguments)
                given = dict(zip(names, args, strict=False)) | kwargs
                return function(_Attention(given, "flash" in _overload, "scaled" not in _overload))

            kernel(overload)(run)

    return register


def _state(*shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
    return torch.zeros(shape, dtype=dtype)


@_entries("_scaled_dot_product_flash_attention", "_flash_attention_forward")
def _flash(call: _Attention) -> tuple[Any, ...]:
    result, statistics = call.forward()
    logsumexp = statistics[0] if call.starts is None else torch.cat(statistics, -1)[0]
    lengths = () if call.positions_first else (None, None, call.query.shape[2], call.key.shape[2])
    states = _state(2, dtype=torch.uint64), _state(dtype=torch.uint64)
    return result, logsumexp, *lengths, *states, result.new_empty(0)


@_entries("_flash_attention_forward_no_dropout_inplace")
def _flash_inplace(call: _Attention) -> Tensor:
    result, statistics = call.forward()
    call.given["out"].copy_(result)
    return statistics[0] if call.starts is None else torch.cat(statistics, -1)[0]


@_entries("_scaled_dot_product_efficient_attention", "_efficient_attention_forward")
def _efficient(call: _Attention) -> tuple[Any, ...]:
    result, statistics = call.forward()
    lengths = call.get("max_seqlen_q") or call.query.shape[2], call.get("max_seqlen_k") or call.key.shape[2]
    padded = lengths[0] + -lengths[0] % _LOGSUMEXP_TILE if call.get("compute_log_sumexp") else 0
    logsumexp = torch.cat([torch.constant_pad_nd(x, (0, padded - x.shape[2]), math.inf) for x in statistics])
    return result, logsumexp, _state(), _state(), *(lengths if call.positions_first else ())


@_entries("_scaled_dot_product_cudnn_attention")
def _cudnn(call: _Attention) -> tuple[Any, ...]:
    result, (logsumexp,) = call.forward()
    return (
        result,
        logsumexp[..., None],
        None,
        None,
        call.query.shape[2],
        call.key.shape[2],
        _state(),
        _state(),
        None,
    )


@_entries(
    "_scaled_dot_product_flash_attention_backward",
    "_flash_attention_backward",
    "_scaled_dot_product_cudnn_attention_backward",
)
def _backward(call: _Attention) -> tuple[Tensor, ...]:
    return call.backward()[:3]


@_entries("_scaled_dot_product_efficient_attention_backward", "_efficient_attention_backward")
def _efficient_backward(call: _Attention) -> tuple[Maybe, ...]:
    *gradients, of_bias = call.backward()
    is_wanted = call.get("bias_requires_grad") if call.positions_first else call.get("grad_input_mask")[3]
    return *gradients, of_bias if is_wanted else None
