"""The dimensions along which a call's results repeat if its operands do, such as the rows of a product.

A rule labels those dimensions of each operand, and of each argument that is a list of sizes. Dimensions with
one label go together. An operator without a rule has none.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import torch

from torchstone.models.replay.aten_calls import AtenCall, TensorSpec, tensors_in

Labels = Sequence[Hashable | None]
#: An operand, or the name of an argument, and a label or None for each of its dimensions.
Labelled = Iterable[tuple[TensorSpec | str, Labels]]
Rule = Callable[[AtenCall], Labelled]


def _from_the_end(rank: int, *tag: int) -> list[Hashable]:
    return [(*tag, dim) for dim in range(-rank, 0)]


def _leading(x: TensorSpec, *labels: Hashable | None) -> tuple[TensorSpec, Labels]:
    return x, [*labels, *[None] * x.ndim][: x.ndim]


def _except(x: TensorSpec, dims: Any) -> tuple[TensorSpec, Labels]:
    kept = {dim % max(x.ndim, 1) for dim in (dims if isinstance(dims, list) else [dims])}
    return x, [None if dim in kept else dim for dim in range(x.ndim)]


def _repeating_sizes(call: AtenCall, *names: str) -> Labelled:
    return [(name, _from_the_end(len(call.named[name]))) for name in names if call.named.get(name)]


def pointwise(call: AtenCall) -> Labelled:
    """Operands broadcast against each other. So does the size of `expand`, and that of a factory."""
    is_new = call.packet.startswith("new_")
    yield from ((x, _from_the_end(x.ndim, *[0] * is_new)) for x in call.tensors)
    yield from _repeating_sizes(call, "size")


def foreach(call: AtenCall) -> Labelled:
    for argument in call.named.values():
        for position, x in enumerate(tensors_in(argument) if isinstance(argument, list) else ()):
            yield x, _from_the_end(x.ndim, position)


def along(*names: str) -> Rule:
    """All dimensions but those that these arguments name. Without any, the operator takes them all."""

    def rule(call: AtenCall) -> Labelled:
        dims = [call.named.get(name) for name in names]
        if any(x is None or x == [] for x in dims):
            return ()
        flat = [dim for x in dims for dim in (x if isinstance(x, list) else [x])]
        return [_except(x, flat) for x in call.tensors if x.ndim == call.tensors[0].ndim]

    return rule


def indexed(call: AtenCall) -> Labelled:
    """`index_select` and its like, whose index is one list."""
    return [_except(x, call.named["dim"]) for x in call.tensors if x is not call.named["index"]]


def gathered(call: AtenCall) -> Labelled:
    """An index or a source may be smaller than the operand, and then goes with it nowhere."""
    shapes = [x.shape for x in call.tensors]
    if len(set(map(len, shapes))) > 1:
        return ()
    unlike = [dim for dim, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1]
    return [_except(x, [call.named["dim"], *unlike]) for x in call.tensors]


def advanced_indexing(call: AtenCall) -> Labelled:
    """The dimensions after the last that is indexed."""
    x, values = call.args[0], call.named.get("values")
    used = sum(i.ndim if i and i.dtype in (torch.bool, torch.uint8) else 1 for i in call.named["indices"])
    for each in filter(None, (x, values)):
        yield each, [dim if -dim <= x.ndim - used else None for dim in range(-each.ndim, 0)]


def reshaped(call: AtenCall) -> Labelled:
    """The dimensions at either end that stay as they are."""
    x, sizes = call.args[0], call.named["size"]
    if not x.size:
        return ()
    whole = [x.size // -math.prod(sizes) if size == -1 else size for size in sizes]
    old, new = list[Hashable]([None] * x.ndim), list[Hashable]([None] * len(sizes))
    for dims in (range(min(len(old), len(new))), range(-1, -min(len(old), len(new)) - 1, -1)):
        for dim in dims:
            if x.shape[dim] != whole[dim] or old[dim] is not None or new[dim] is not None:
                break
            old[dim] = new[dim] = dim
    return [(x, old), ("size", new)]


def spread(call: AtenCall) -> Labelled:
    """`slice_backward` and `select_backward`."""
    x, sizes = call.args[0], call.named["input_sizes"]
    labels = [None if dim == call.named["dim"] % len(sizes) else dim for dim in range(len(sizes))]
    return [
        (x, labels if x.ndim == len(sizes) else [n for n in labels if n is not None]),
        ("input_sizes", labels),
    ]


def product(call: AtenCall) -> Labelled:
    *addend, left, right = (x for x in call.args if isinstance(x, TensorSpec))
    yield left, ["batch", "rows", None][-left.ndim :]
    yield right, ["batch", None, "columns"][-right.ndim :]
    yield from ((x, ["batch", "rows", "columns"][3 - x.ndim :]) for x in addend)


def convolution(call: AtenCall) -> Labelled:
    x, weight, bias, groups = (call.named[name] for name in ("input", "weight", "bias", "groups"))
    outputs = "outputs" if groups == 1 else None
    yield _leading(x, "batch")
    yield _leading(weight, None, outputs) if call.named["transposed"] else _leading(weight, outputs)
    yield from [(bias, [outputs])] if bias else ()


def convolution_backward(call: AtenCall) -> Labelled:
    """The weight's gradient sums over the batch, and the input's over the outputs."""
    incoming, x, weight = call.args[:3]
    wanted, is_dense = call.named["output_mask"], call.named["groups"] == 1
    batch = None if wanted[1] or wanted[2] else "batch"
    inputs, outputs = ("inputs" if is_dense else None), ("outputs" if is_dense and not wanted[0] else None)
    yield _leading(incoming, batch, outputs)
    yield _leading(x, batch, inputs)
    yield _leading(weight, inputs, outputs) if call.named["transposed"] else _leading(weight, outputs, inputs)
    yield from [("bias_sizes", [outputs])] if call.named["bias_sizes"] else ()


def planes(rank: int) -> Rule:
    """Pooling, padding and resampling work on the last `rank` dimensions."""

    def rule(call: AtenCall) -> Labelled:
        yield from (_leading(x, *range(x.ndim - rank)) for x in call.tensors)
        if sizes := call.named.get("input_size"):
            yield "input_size", [*range(len(sizes) - rank), *[None] * rank]

    return rule


def padded(call: AtenCall) -> Labelled:
    pad = call.named["pad"]
    return [_except(call.args[0], [-1 - n for n in range(len(pad) // 2) if any(pad[2 * n : 2 * n + 2])])]


def repeated(call: AtenCall) -> Labelled:
    x, counts = call.args
    return [_except(x, [dim for dim in range(-x.ndim, 0) if counts[dim] != 1])]


def channels(call: AtenCall) -> Labelled:
    """Batch norm."""
    return [_leading(x, None, "channels") if x.ndim > 1 else _leading(x, "channels") for x in call.tensors]


def lines(call: AtenCall) -> Labelled:
    """Layer norm and RMS norm. The gradients of their parameters sum over all lines."""
    parameters, rank = (call.named.get("weight"), call.named.get("bias")), call.args[0].ndim
    if any(call.named.get("output_mask", [])[1:]) or any(x and x.requires_grad for x in parameters):
        return ()
    leading = range(rank - len(call.named["normalized_shape"]))
    return [_leading(x, *leading) for x in call.tensors if x not in parameters]


def embedding(call: AtenCall) -> Labelled:
    weight, indices = call.args[:2]
    return [(weight, [None, "features"]), (indices, range(indices.ndim))]


def embedding_backward(call: AtenCall) -> Labelled:
    return [_except(call.args[0], list(range(call.args[0].ndim - 1)))]


def losses(call: AtenCall) -> Labelled:
    """`nll_loss`, whose reductions take all rows. The backward kernel is given their total weight."""
    if call.named["self"].ndim < 2 or (call.named["reduction"] and not call.packet.endswith("_backward")):
        return ()
    return [_leading(x, "rows") for x in call.tensors if x is not call.named["weight"]]


def attention(call: AtenCall) -> Iterator[tuple[TensorSpec | str, Labels]]:
    """The batch and the heads, unless a gradient sums over them."""
    query = call.args[0]
    summed = {
        dim
        for x in call.tensors
        for dim in range(-query.ndim, -2)
        if call.backward and x.requires_grad and (x.ndim < -dim or x.shape[dim] == 1 < query.shape[dim])
    }
    for x in call.tensors:
        yield x, [dim if dim < -2 and dim not in summed else None for dim in range(-x.ndim, 0)]
