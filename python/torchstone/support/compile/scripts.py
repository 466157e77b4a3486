"""Writes the body of a script that compiles a graph, and fails as its subcase did."""

import textwrap
from collections.abc import Iterator

import msgspec

from torchstone.accuracy.expected import Mismatch
from torchstone.core.arrays import Array
from torchstone.core.layouts import Layout
from torchstone.core.placement import Placed
from torchstone.core.vocabulary import Capability, Symptom
from torchstone.device.device import Device
from torchstone.explain.assertions import Assertions
from torchstone.explain.script import operand_lines
from torchstone.explain.trials import Witness
from torchstone.profile.claims import Claims
from torchstone.support.compile import custom_operators
from torchstone.support.compile.eager_metadata import named_leaves
from torchstone.support.compile.graph import Graph
from torchstone.support.compile.graph_runs import SCRIBBLE
from torchstone.support.compile.judging import FROM_EAGER, Judge, Judgement

_JUST_RUN = (Symptom.RAISED, Symptom.CRASHED, Symptom.TIMEOUT, Symptom.NOT_RAISED)
_LEAVES = "torch.utils._pytree.tree_leaves"


def _operands(judge: Judge, operands: dict[str, tuple[Array, Layout]], checks: str) -> Iterator[str]:
    for name, (x, layout) in operands.items():
        placed, sliced = Placed(x, layout, Device("cpu").torch), judge.device.slices(x, layout)
        yield from operand_lines(name, placed, 1, kept=f"{name}_host" in checks, sliced=sliced, owned=False)


def _call(graph: Graph, turn: int) -> Iterator[str]:
    """`turn` is 0 for the earlier call."""
    tracked = [list(graph.inputs)[n] for n in graph.backward.inputs] if graph.backward else []
    yield from (f"{name} = {name}.detach().requires_grad_()" for name in tracked)
    yield from graph.outside
    yield from (f"{name} = {pair[turn]!r}" for name, pair in graph.numbers.items())
    yield f"result = compiled({', '.join(graph.parameters)})"
    if graph.backward:
        incoming = (f"g{n}" if turn else "None" for n in range(len(graph.backward.outputs)))
        pairs = ", ".join(
            f"(leaves[{n}], {x})" for n, x in zip(graph.backward.outputs, incoming, strict=True)
        )
        yield f"leaves = {_LEAVES}(result)"
        yield f"outputs, incoming = zip(*[pair for pair in [{pairs}] if pair[0].requires_grad])"
        if not turn:
            yield "incoming = [torch.ones_like(x) for x in outputs]"
        yield f"inputs = [{', '.join(tracked)}]"
        yield "gradients = torch.autograd.grad(outputs, inputs, incoming, materialize_grads=True)"


def _checks(judge: Judge, graph: Graph, found: Judgement, mismatch: Mismatch) -> list[str]:
    if mismatch.symptom in _JUST_RUN or not found.seen:
        return [f"read_back({_LEAVES}(result))"]
    run, profile = found.seen.run, judge.claims.profile
    names = [*graph.inputs, *(f"g{n}" for n in range(len(run.operands) - len(graph.inputs)))]
    variables = {id(placed): name for name, placed in zip(names, run.operands.values(), strict=True)}
    free = profile.capabilities | dict.fromkeys(FROM_EAGER, False)
    claims = Claims(msgspec.structs.replace(profile, capabilities=free))
    values = Assertions(judge.device, claims, Witness(graph.call, graph.reference, run, mismatch), variables)
    lines = values.lines(compare_with_cpu=False)
    if not lines and not found.assertions and mismatch.symptom is Symptom.PROPERTY:
        lines = _as_eagerly(graph, found)
    elif graph.backward and lines:
        lines.insert(0, "result = result, gradients")
    return [*found.assertions, *lines]


def _as_eagerly(graph: Graph, found: Judgement) -> list[str]:
    """A property takes more than torch to check, so the eager result stands for all that have it."""
    if graph.op.traits.random or graph.forward.updates or graph.backward or not found.seen:
        return []
    names = [name for name, _ in named_leaves(found.seen.forward)]
    return [
        "# The result need not be unique. The eager one has the property that the compiled one lacks.",
        f"eager = function({', '.join(graph.parameters)})",
        *(f"torch.testing.assert_close({x}, {x.replace('result', 'eager')}, equal_nan=True)" for x in names),
    ]


def body(judge: Judge, graph: Graph, found: Judgement, mismatch: Mismatch) -> str | None:
    """None if torch alone cannot check what is wrong."""
    assert judge.frontend is not None
    if not (checks := _checks(judge, graph, found, mismatch)):
        return None
    lines = [custom_operators.SOURCE] * custom_operators.are_in(graph.body)
    lines += [graph.source("function"), "\n", judge.frontend.source(dynamic=graph.dynamic), ""]
    if graph.earlier is not None:
        earlier = {name: (x, x.layout) for name, x in zip(graph.inputs, graph.earlier, strict=True)}
        lines += ["# An earlier call, of which nothing may be left.", *_operands(judge, earlier, "")]
        lines += _call(graph, 0)
        if "earlier" in "".join(checks):
            lines.append("earlier = torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, result)")
        if Capability.INPLACE not in judge.claims.disclaimed:
            lines.append(f"for x in filter(torch.is_tensor, {_LEAVES}(result)):")
            lines.append(f"    x.detach().fill_({SCRIBBLE})")
        lines.append("")
    operands = {name: (x, graph.layout_of(x)) for name, x in graph.inputs.items()}
    operands |= {
        f"g{n}": (x, x.layout) for n, x in enumerate(graph.backward.incoming if graph.backward else ())
    }
    lines += _operands(judge, operands, "\n".join(checks))
    barrier = judge.claims.profile.barrier
    rest = "\n".join([*_call(graph, 1), *([f"{barrier.replace(':', '.')}()"] if barrier else []), *checks])
    if graph.is_invalid:
        refusal = 'except Exception as error:\n    print("refused:", error)'
        returned = 'else:\n    raise AssertionError("the call is invalid, but it returned")'
        rest = "\n".join(["try:", textwrap.indent(rest, "    "), refusal, returned])
    return "\n".join([*lines, rest])
