"""The same call at other sizes, to fit a limit or to find the size at which it begins to fail."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from torchstone.core.arrays import leaves, map_leaves
from torchstone.models.replay.aten_calls import AtenCall

#: Smaller numbers are left alone, since they are as often strides, paddings or counts of heads.
LEAST_SIZE = 8


def _size_arguments(call: AtenCall) -> list[str]:
    return [x.name for x in call.overload._schema.arguments if _is_symbolic(x)]


def _is_symbolic(argument: Any) -> bool:
    kind = argument.real_type
    while kind.containedTypes():
        kind = kind.containedTypes()[0]
    return kind.kind() == "SymIntType"


def sizes_of(call: AtenCall) -> list[int]:
    """Those that can change, the largest first."""
    given = [call.named[name] for name in _size_arguments(call) if "size" in name or name == "num_weights"]
    found = {n for n in leaves((given, [x.shape for x in call.tensors])) if type(n) is int and n > LEAST_SIZE}
    return sorted(found, reverse=True)


def resized(call: AtenCall, old: int, new: int) -> AtenCall | None:
    """Equal sizes mostly have to stay equal, so all change. None if that is no valid call."""

    def size(n: Any) -> Any:
        return new if type(n) is int and n == old else n

    names = _size_arguments(call)
    tensors = {x: x.with_shape(tuple(map(size, x.shape))) for x in call.tensors if old in x.shape}
    made = call.changed(lambda name, x: map_leaves(size, x) if name in names else x).with_tensors(tensors)
    return if_valid(made)


def if_valid(call: AtenCall) -> AtenCall | None:
    with suppress(Exception):
        _ = call.results
        return call
    return None


def _with_half_the_batch(call: AtenCall) -> AtenCall | None:
    batched = [x for x in call.tensors if x.ndim > 1 and x is not call.named.get("weight")]
    if not batched or batched[0].ndim < 3 or not 1 < (batch := batched[0].shape[0]) <= LEAST_SIZE:
        return None

    def halved(shape: Any) -> Any:
        return [batch // 2, *shape[1:]] if shape[0] == batch else shape

    def argument(name: str, x: Any) -> Any:
        return (
            batch // 2 if name == "N" else halved(x) if name in ("size", "input_size", "input_sizes") else x
        )

    return if_valid(
        call.changed(argument).with_tensors({x: x.with_shape(tuple(halved(x.shape))) for x in batched})
    )


def _smaller(call: AtenCall) -> Iterator[AtenCall | None]:
    yield _with_half_the_batch(call)
    yield from (resized(call, size, -(-size // 2)) for size in sizes_of(call))


def cut_down(call: AtenCall, excess: Callable[[AtenCall], float]) -> AtenCall | None:
    """Halves a small batch, then the largest sizes, until the `excess` is at most 1. None if it cannot."""
    while (now := excess(call)) > 1:
        if not (smaller := next((x for x in _smaller(call) if x and excess(x) < now), None)):
            return None
        call = smaller
    return call
