"""Runs one or several graphs as a single function, compiled or eagerly, and keeps what each left behind."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import torch

from torchstone.core.arrays import Array, leaves, read
from torchstone.core.placement import Placed
from torchstone.device import heap
from torchstone.device.device import Device, Run
from torchstone.support.compile import compilers
from torchstone.support.compile.frontends import Frontend, Function
from torchstone.support.compile.graph import Graph, defined, namespace

#: What is written over the results of the earlier call, which belong to their caller.
SCRIBBLE = 3


@dataclass
class Observation:
    run: Run
    #: The result without the gradients.
    forward: Any = None
    #: For a random operator, what the earlier call gave.
    earlier: list[Array] = field(default_factory=list)


def member(position: int) -> str:
    """The name of a graph's function in a pack."""
    return f"graph_{position}_"


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [x for x in leaves(tree) if isinstance(x, torch.Tensor)]


class Pack:
    def __init__(self, device: Device, graphs: Sequence[Graph], frontend: Frontend | None = None) -> None:
        """With no `frontend`, it runs eagerly."""
        self._device, self._graphs, self._frontend = device, graphs, frontend
        calls, start = [], 0
        for position, graph in enumerate(graphs):
            calls.append(f"{member(position)}(*args[{start}:{(start := start + len(graph.parameters))}])")
        parts = [graph.source(member(position)) for position, graph in enumerate(graphs)]
        source = "\n".join([*parts, f"def pack(*args):\n    return [{', '.join(calls)}]\n"])
        self._function: Function = defined(source, "pack", device.torch)

    def isolated(self) -> Any:
        return compilers.isolated() if self._frontend else nullcontext()

    def run(self, *, scribbles: bool = False) -> list[Observation]:
        """Call this inside `isolated`."""
        if self._frontend:
            self._function = self._frontend.compile(self._function, dynamic=self._graphs[0].dynamic)
        found = [Observation(self._device.prepare(graph.call)) for graph in self._graphs]
        if any(graph.earlier is not None for graph in self._graphs):
            self._call_earlier(found, scribbles)
        placed = [list(x.run.operands.values()) for x in found]
        arguments = self._arguments(placed, 1)
        with self._device.watcher, heap.poisoned:
            results = self._function(*leaves(arguments))
            gradients = self._gradients(arguments, results, [[x.tensor for x in own] for own in placed])
            self._device.barrier()
        for graph, each, result, own in zip(self._graphs, found, results, gradients, strict=True):
            each.forward, each.run.result = result, (result, own) if graph.backward else result
        return found

    def repeater(self) -> Function:
        """Calls the function once more, on operands that are placed already."""
        placed = [list(self._device.prepare(graph.call).operands.values()) for graph in self._graphs]
        arguments = self._arguments(placed, 1)
        return lambda: self._function(*leaves(arguments))

    def _call_earlier(self, found: list[Observation], scribbles: bool) -> None:
        placed = []
        for graph in self._graphs:
            inputs = graph.earlier or [x.laid_out(graph.layout_of(x)) for x in graph.inputs.values()]
            placed.append([self._device.place(x, x.layout) for x in inputs])
        arguments = self._arguments(placed, 0)
        with self._device.watcher:
            results = self._function(*leaves(arguments))
            self._gradients(arguments, results, None)
            self._device.barrier()
        for graph, each, result in zip(self._graphs, found, results, strict=True):
            each.earlier = list(map(read, tensors_in(result))) if graph.op.traits.random else []
        for tensor in tensors_in(results) if scribbles else ():
            with suppress(Exception):  # it may be expanded
                tensor.detach().fill_(SCRIBBLE)

    def _arguments(self, placed: list[list[Placed]], turn: int) -> list[list[Any]]:
        found = []
        for graph, own in zip(self._graphs, placed, strict=True):
            names = namespace(self._device.torch)
            for position, name in enumerate(graph.inputs):
                if graph.backward and position in graph.backward.inputs:
                    own[position].tensor = own[position].tensor.detach().requires_grad_()
                names[name] = own[position].tensor
            exec("\n".join(graph.outside), names)
            names |= {name: pair[turn] for name, pair in graph.numbers.items()}
            found.append([names[name] for name in graph.parameters])
        return found

    def _gradients(
        self, arguments: list[list[Any]], results: list[Any], operands: list[list[torch.Tensor]] | None
    ) -> list[tuple[torch.Tensor, ...]]:
        """One pass for all. With no `operands`, which end in the incoming gradients, those are ones."""
        inputs, outputs, incoming = [], [], []
        for number, graph in enumerate(self._graphs):
            if not graph.backward:
                continue
            inputs += [arguments[number][position] for position in graph.backward.inputs]
            own = list(leaves(results[number]))
            for order, position in enumerate(graph.backward.outputs, len(graph.inputs)):
                if own[position].requires_grad:  # some depend only on other inputs
                    outputs.append(own[position])
                    incoming.append(operands[number][order] if operands else torch.ones_like(own[position]))
        found = iter(torch.autograd.grad(outputs, inputs, incoming, materialize_grads=True) if inputs else ())
        return [tuple(next(found) for _ in x.backward.inputs) if x.backward else () for x in self._graphs]
