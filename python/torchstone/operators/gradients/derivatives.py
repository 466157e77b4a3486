"""Turns a call into a call of its derivative, so that every axis and check applies to gradients too.

A derived call has three arguments: the first call's `args` and `kwargs`, and the seeds, which are the
incoming gradients or the tangents. It returns a tuple. Deriving it again gives a second derivative.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd import forward_ad

from torchstone.catalogue.calls import Call
from torchstone.core.arrays import Array, leaves, map_leaves

Tensors = Sequence[torch.Tensor]


@dataclass(frozen=True)
class Restriction:
    """A call as a function from some of its operands to some of its results, each by position."""

    call: Call
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    #: Operands that the call changes by design. It gets copies of them.
    changed: tuple[int, ...] = ()

    def bound(self, args: Any, kwargs: Any) -> tuple[Callable[..., tuple[torch.Tensor, ...]], Tensors]:
        """The function, and the point at which these arguments take it."""
        tensors = list({id(x): x for x in leaves((args, kwargs)) if isinstance(x, torch.Tensor)}.values())
        point = [tensors[position] for position in self.inputs]

        def function(*inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
            swapped = {id(tensors[position]): tensors[position].clone() for position in self.changed}
            swapped |= zip(map(id, point), inputs, strict=True)
            new_args, new_kwargs = map_leaves(lambda x: swapped.get(id(x), x), (args, kwargs))
            results = list(leaves(self.call.function(*new_args, **new_kwargs)))
            return tuple(results[position] for position in self.outputs)

        return function, point

    def derived(self, suffix: str, function: Callable[..., Any], seeds: Sequence[Array]) -> Call:
        call = Call(f"{self.call.label}{suffix}", self.call.args, self.call.kwargs, list(seeds))
        call.op, call.function = self.call.op, function
        call.derived_from, call.differentiated = (function.__name__, self.call), self.inputs
        call.seeded = self.outputs
        return call


def is_backward(call: Call) -> bool:
    return call.derived_from is not None and call.derived_from[0] == "backward"


def tracked(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.requires_grad else tensor.detach().requires_grad_()


def reverse_mode(
    of: Restriction, incoming: Sequence[Array], suffix: str = "", *, again: bool = False, twice: bool = False
) -> Call:
    """The gradients of the inputs. With `again`, they can be differentiated.

    With `twice`, they come from a second pass over the same graph, which needs all that the first used.
    """

    def backward(args: Any, kwargs: Any, seeds: Tensors) -> tuple[torch.Tensor, ...]:
        function, point = of.bound(args, kwargs)
        inputs = list(map(tracked, point))
        outputs = function(*inputs)
        # Only a reference in double precision has seeds wider than a result.
        seeds = [x if x.dtype == y.dtype else x.to(y.dtype) for x, y in zip(seeds, outputs, strict=True)]
        if any(output.requires_grad for output in outputs):  # some may depend only on other operands
            seeds = [seed for seed, output in zip(seeds, outputs, strict=True) if output.requires_grad]
            outputs = tuple(output for output in outputs if output.requires_grad)
        if twice:
            torch.autograd.grad(outputs, inputs, seeds, retain_graph=True, materialize_grads=True)
        return torch.autograd.grad(outputs, inputs, seeds, create_graph=again, materialize_grads=True)

    return of.derived(suffix, backward, incoming)


def forward_mode(
    of: Restriction, tangents: Sequence[Array], suffix: str = "", *, nested: bool = False
) -> Call:
    """The tangents of the outputs. Only `torch.func`, which `nested` chooses, can take one of another."""

    def jvp(args: Any, kwargs: Any, seeds: Tensors) -> tuple[torch.Tensor, ...]:
        function, point = of.bound(args, kwargs)
        if nested:
            return tuple(torch.func.jvp(function, tuple(point), tuple(seeds))[1])
        with forward_ad.dual_level():
            primals = map(tracked, point) if of.call.derived_from else point
            duals = map(forward_ad.unpack_dual, function(*map(forward_ad.make_dual, primals, seeds)))
            return tuple(torch.zeros_like(value) if tangent is None else tangent for value, tangent in duals)

    return of.derived(suffix, jvp, tangents)
