"""Where PyTorch chooses other calls on each device, what a recording notes in their place."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch._prims_common import suggest_memory_format
from torch.autograd.graph import Node

from torchstone.models.describing import argument_names, flattened

aten = torch.ops.aten
Invocation = tuple[OpOverload, Sequence[Any], Mapping[str, Any]]

#: Composite operators that choose their kernels by device. Each is noted whole, and nothing that it calls.
WHOLE = (
    aten.scaled_dot_product_attention.default, aten.rms_norm.default, aten.dropout.default,
    aten.lstm.input, aten.lstm.data, aten.gru.input, aten.gru.data,
    aten.rnn_tanh.input, aten.rnn_tanh.data, aten.rnn_relu.input, aten.rnn_relu.data,
    aten.lstm_cell.default, aten.gru_cell.default,
)  # fmt: skip


def is_whole(op: OpOverload, args: Sequence[Any]) -> bool:
    if op is aten.dropout.default:  # otherwise every device makes the same calls, or none
        x, probability, training = args
        return training and 0 < probability < 1 and x.numel() > 0
    return op in WHOLE


def neutral(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Invocation:
    match op.name():
        case "aten::scaled_dot_product_attention":
            given = dict(zip(argument_names(op)[3:], args[3:], strict=False)) | dict(kwargs)
            defaults = {argument.name: argument.default_value for argument in op._schema.arguments}
            keywords = {k: x for k, x in given.items() if isinstance(x, torch.Tensor) or x != defaults[k]}
            return op, args[:3], keywords
        case "aten::dropout":
            return aten.native_dropout.default, args, kwargs
        case "aten::cudnn_batch_norm" | "aten::miopen_batch_norm":
            return aten.native_batch_norm.default, args, kwargs
        case "aten::cudnn_batch_norm_backward" | "aten::miopen_batch_norm_backward":
            x, gradient, *statistics, eps = args[:8]
            native = (gradient, x, *statistics, True, eps, [True] * 3)
            return aten.native_batch_norm_backward.default, native, kwargs
    return op, args, kwargs


def with_real_layout(op: OpOverload, args: Sequence[Any], result: Any) -> Any:
    """On the meta device alone, a convolution forgets channels last, and so would every call after it."""
    if op is aten.convolution.default:
        return _like_operands(result, args[:2])
    if op is aten.convolution_backward.default:
        return *(_like_operands(x, args[1:3]) for x in result[:2]), result[2]
    return result


def _like_operands(result: torch.Tensor | None, operands: Sequence[torch.Tensor]) -> torch.Tensor | None:
    for layout in map(suggest_memory_format, operands):
        if result is not None and layout is not torch.contiguous_format:
            return torch.empty_like(result, memory_format=layout)
    return result


def own_nodes(results: Sequence[Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[Node]:
    """The nodes of the autograd graph that one call has added."""
    seen = {x.grad_fn for x in flattened(args, kwargs) if isinstance(x, torch.Tensor)}
    waiting = [x.grad_fn for x in results]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen and not hasattr(node, "variable"):
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            yield node
