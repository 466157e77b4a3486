"""A function to compile, as source, with its inputs and all that is expected of it.

The source is what gets compiled, what runs eagerly beside it, and what a script shows.
"""

import itertools
import linecache
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from torchstone.accuracy.expected import Expected, Raises, Reference
from torchstone.catalogue import needs
from torchstone.catalogue.calls import Call
from torchstone.catalogue.operator import Operator
from torchstone.core.arrays import Array
from torchstone.core.layouts import Layout
from torchstone.core.vocabulary import Capability, OracleKind
from torchstone.profile.claims import Claims
from torchstone.support.compile import custom_operators

if TYPE_CHECKING:
    from torchstone.support.compile.programs.steps import Program

_NUMBER = re.compile(r"(?<![\w.])(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)(?![\w.])")
_VARIABLE = re.compile(r"(?<![\w.])([xvt]\d+|result)\b(?!=)")
_files = itertools.count()


@dataclass(frozen=True)
class Backward:
    """A backward pass after the call. Inputs, and the leaves of the result, are given by position."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    incoming: tuple[Array, ...]
    reference: Reference


@dataclass(frozen=True, eq=False)
class Graph:
    #: The subcase's.
    name: str
    op: Operator
    #: By their names in the source.
    inputs: Mapping[str, Array]
    #: Statements that bind `result`.
    body: tuple[str, ...]
    forward: Reference
    layouts: Mapping[Array, Layout] = field(default_factory=dict)
    #: Statements that make views of the inputs before the call, so that its arguments share memory.
    outside: tuple[str, ...] = ()
    backward: Backward | None = None
    dynamic: bool = False
    #: The inputs of an earlier call, of which nothing may be left in the one that is judged.
    earlier: tuple[Array, ...] | None = None
    #: Python numbers among the arguments, by name: that of the earlier call, and that of the judged one.
    numbers: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)
    #: The full names of the operators, the dtypes and the capabilities that its statements use.
    operators: frozenset[str] = frozenset()
    dtypes: frozenset[torch.dtype] = frozenset()
    needs: frozenset[Capability] = frozenset()
    program: "Program | None" = None

    @property
    def is_invalid(self) -> bool:
        return isinstance(self.forward.result, Raises)

    @property
    def parameters(self) -> list[str]:
        return [*self.inputs, *(line.partition(" = ")[0] for line in self.outside), *self.numbers]

    def layout_of(self, operand: Array) -> Layout:
        return self.layouts.get(operand, operand.layout)

    def source(self, name: str) -> str:
        *lines, last = self.body
        ending = [f"return {last.removeprefix('result = ')}"] if last.startswith("result = ") else [last]
        return "\n    ".join([f"def {name}({', '.join(self.parameters)}):", *lines, *ending])

    @cached_property
    def call(self) -> Call:
        """Its operands, as the inspection of results takes them."""
        call = Call("", *self.inputs.values(), *(self.backward.incoming if self.backward else ()))
        call.op, call.layouts = self.op, self.layouts
        return call

    @cached_property
    def reference(self) -> Reference:
        """With a backward pass, the result is a pair: that of the call, and the gradients."""
        if not self.backward:
            return self.forward
        first, second = self.forward, self.backward.reference
        kind = max(first.kind, second.kind, key=list(OracleKind).index)
        kind = OracleKind.RELATION if kind is OracleKind.CPU else kind
        return Reference((first.result, second.result), kind, first.updates)

    @property
    def _held(self) -> list[Any]:
        return [*self.call.operands, *(x for x in self.reference.outputs if isinstance(x, Expected))]

    @property
    def all_dtypes(self) -> frozenset[torch.dtype]:
        """Those of its statements, and of its operands and results on the device."""
        return self.dtypes | {x.dtype for x in self._held if not x.host}

    def unclaimed_reason(self, claims: Claims) -> str | None:
        needed = self.needs.union(*(needs.of_layout(self.layout_of(x)) for x in self.call.operands))
        optional = {
            Capability.DYNAMIC_SHAPES: self.dynamic,
            Capability.BACKWARD: self.backward,
            Capability.INPLACE: self.forward.updates,
            Capability.VIEWS: self.outside,
            Capability.CUSTOM_OPERATORS: custom_operators.are_in(self.body),
        }
        for name in sorted(self.operators):
            if claims.unclaimed_reason(operator=name):
                return "it needs an operator that is not claimed"
        return claims.unclaimed_reason(
            using=sorted(self.all_dtypes, key=str),
            needs=needed | {name for name, is_used in optional.items() if is_used},
            memory=sum(math.prod(x.shape) * x.dtype.itemsize for x in self._held),
        )

    def __str__(self) -> str:
        given = [f"{name} = {x.laid_out(self.layout_of(x))!r}" for name, x in self.inputs.items()]
        given += [f"{name} = {pair[1]!r}" for name, pair in self.numbers.items()]
        how = "compiled" + " for dynamic shapes" * self.dynamic + ", with gradients" * bool(self.backward)
        statements = "; ".join(x[:200] for x in (*self.outside, *self.body))[:700]
        return f"{how}: {statements}" + (f", where {', '.join(given)[:500]}" if given else "")

    def after_other_data(self) -> "Graph":
        """The earlier call has the same shapes, and wherever the order of elements is free, another."""

        def other(x: Array) -> Array:
            layout = self.layout_of(x)
            is_free = x.broadcastable and not layout.overlaps and not self.op.traits.random
            return (x.with_values(np.roll(x.data, 1)) if is_free else x).laid_out(layout)

        return replace(self, earlier=tuple(map(other, self.inputs.values())))

    def after(self, other: "Graph | None") -> "Graph":
        """`other` is the earlier call, if only numbers differ. Those become sizes, or else arguments."""
        if other is None or self._skeleton() != other._skeleton():
            return self.after_other_data()
        texts: dict[tuple[str, str], str] = {}
        for (name, x), before in zip(self.inputs.items(), other.inputs.values(), strict=True):
            for dim, sizes in enumerate(zip(before.shape, x.shape, strict=True)):
                if x not in self.forward.updates:  # which the call may resize
                    texts.setdefault((str(sizes[0]), str(sizes[1])), f"{name}.shape[{dim}]")
        numbers: dict[str, tuple[Any, Any]] = {}
        pieces, others = (_NUMBER.split("\n".join(graph.body)) for graph in (self, other))
        for position in range(1, len(pieces), 2):
            if (pair := (others[position], pieces[position]))[0] == pair[1]:
                continue
            if pair not in texts:
                texts[pair] = f"n{len(numbers)}"
                numbers[texts[pair]] = _number(pair[0]), _number(pair[1])
            pieces[position] = texts[pair]
        if len(numbers) > 6 or any(type(a) is not type(b) or abs(b) >= 2**63 for a, b in numbers.values()):
            return self.after_other_data()
        earlier = tuple(x.laid_out(other.layout_of(x)) for x in other.inputs.values())
        return replace(self, body=tuple("".join(pieces).split("\n")), numbers=numbers, earlier=earlier)

    def joined(self, others: Sequence["Graph"]) -> "Graph | None":
        """One graph that makes their calls and then its own. Its result has its own first."""
        graphs = [self, *others]
        if any(x.backward or x.outside or x.numbers or x.earlier is None for x in graphs):
            return None
        inputs, body = dict(self.inputs), list[str]()
        for number, other in enumerate(others, 1):
            inputs |= {f"{name}_{number}": x for name, x in other.inputs.items()}
            body += [_VARIABLE.sub(rf"\1_{number}", line) for line in other.body]
        results = ", ".join(f"result_{number}" for number in range(1, len(graphs)))
        updates = {x: after for graph in graphs for x, after in graph.forward.updates.items()}
        return replace(
            self,
            inputs=inputs,
            body=(*body, *self.body, f"result = result, {results}"),
            forward=Reference(tuple(x.forward.result for x in graphs), self.forward.kind, updates),
            layouts={x: graph.layout_of(x) for graph in graphs for x in graph.inputs.values()},
            earlier=tuple(x for graph in graphs for x in graph.earlier or ()),
            program=None,
        )

    def _skeleton(self) -> object:
        inputs = [(name, x.dtype, x.ndim, x.host) for name, x in self.inputs.items()]
        return inputs, self.outside, _NUMBER.sub("0", "\n".join(self.body))


def _number(text: str) -> int | float:
    return int(text) if text.removeprefix("-").isdecimal() else float(text)


def namespace(device: torch.device, statements: Iterable[str] = ()) -> dict[str, Any]:
    """The global names of a graph's source."""
    if custom_operators.are_in(statements):
        custom_operators.register()
    return {"torch": torch, "inf": math.inf, "nan": math.nan, "device": device}


def defined(source: str, name: str, device: torch.device) -> Callable[..., Any]:
    """The function of this name. Tracebacks can show its lines, and no code is shared with an earlier one."""
    file, names = f"<graph {next(_files) % 64}>", namespace(device, [source])
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), names)
    return names[name]
