"""Gives a program a backward pass, with the reference and the bounds of the suite `gradients`."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import torch

from torchstone.accuracy.compare import compare
from torchstone.accuracy.expected import Expected
from torchstone.catalogue.calls import Call
from torchstone.catalogue.operator import Operator
from torchstone.catalogue.traits import Traits
from torchstone.core.arrays import read
from torchstone.device.device import Device
from torchstone.operators.gradients.gradient_oracles import first_pass
from torchstone.operators.references import reference
from torchstone.support.compile.graph import Backward, Graph, defined
from torchstone.support.compile.graph_runs import Pack
from torchstone.support.compile.programs.error_bounds import widened

_MARGIN = 8


@dataclass(frozen=True)
class _Eager:
    """The program as a function. With operands in double precision, so are its constants."""

    source: str

    def __call__(self, *args: torch.Tensor) -> Any:
        is_wide = not any(x.dtype == torch.float32 for x in args)
        return defined(widened(self.source) if is_wide else self.source, "program", torch.device("cpu"))(
            *args
        )


def can_differentiate(op: Operator, dtype: torch.dtype) -> bool:
    """An operator whose gradients need a rule of their own has only its calls differentiated."""
    traits = op.traits
    is_peculiar = traits.direction or traits.differentiated or traits.cancelling or traits.gradient_error
    return dtype == torch.float32 and op.has_derivatives(dtype) and not is_peculiar


def backward_of(graph: Graph) -> Backward | None:
    """None if nothing has a gradient that finite differences confirm."""
    op = copy(graph.op)
    op.name = op.full_name = "a program"
    op.function, op.traits = _Eager(graph.source("program")), Traits()
    call = op.bind(Call(graph.name, *graph.inputs.values()))
    call.expected = graph.forward
    try:
        found = first_pass(call)
    except RuntimeError:  # a finite difference has left an operator's domain
        return None
    if not found:
        return None
    of, derived = found
    answer = reference(derived)
    if not isinstance(answer.result, tuple) or not all(isinstance(x, Expected) for x in answer.result):
        return None
    return Backward(of.inputs, of.outputs, tuple(derived.args[2]), answer)


def is_well_conditioned(graph: Graph) -> bool:
    """The bound does not see cancellation between steps, so the eager gradients must keep well inside it."""
    assert graph.backward is not None
    try:
        _, found = Pack(Device("cpu"), [graph]).run()[0].run.result
    except RuntimeError:  # a step has overwritten what autograd had saved
        return False
    pairs = zip(found, graph.backward.reference.result, strict=True)
    return not any(compare(read(x), replace(want, bound=want.bound / _MARGIN)) for x, want in pairs)
