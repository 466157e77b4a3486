"""Chooses an operator's calls for the compiler, and turns each into a graph."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import torch

from torchstone.accuracy.expected import Expected, Raises, Reference, Unverifiable
from torchstone.catalogue import needs, variants
from torchstone.catalogue.calls import DEVICE, Call, Form
from torchstone.catalogue.family import Axis
from torchstone.catalogue.operator import Operator
from torchstone.catalogue.picking import Kind
from torchstone.catalogue.values import with_outliers
from torchstone.core import dtypes, ids, layouts
from torchstone.core.arrays import Array, leaves, map_leaves
from torchstone.core.host import with_stock_kernels
from torchstone.core.layouts import PLAIN
from torchstone.core.placement import Placed, poison
from torchstone.core.tiling import Tiled
from torchstone.core.vocabulary import Capability
from torchstone.explain import source
from torchstone.operators.combinations import Combinations
from torchstone.operators.gradients.gradient_oracles import backward
from torchstone.operators.outliers import keeping_nan
from torchstone.operators.references import reference
from torchstone.support.compile import perturbed, subgradients
from torchstone.support.compile.graph import Backward, Graph
from torchstone.support.sampling import parameter_sets

#: A subcase's name, and what makes its graph, if it can have one.
Candidate = tuple[str, Callable[[], Graph | None]]

MAIN_DTYPES = (torch.float32, torch.int64, *dtypes.ALL)
#: How many calls come from each source in an operator's main dtype. Another dtype gets a share of that.
_COUNTS = {"typical": 8, "arguments": 48, "values": 42, "sizes": 24, "samples": 48, "outliers": 6}
_COUNTS["distribution"], _DRAWS = 8, (127, 129)
_SHARE = 1 / 3
_POINTS = {Kind.ORDINARY: 30, Kind.EXPANDED: 3, Kind.SPECIAL: 6, Kind.EMPTY: 3, Kind.LARGE: 3}
_MOST_ELEMENTS, _MOST_INVALID = 2**19, 24
_MOST_MIXED = 16
_BUDGET, _LARGE_BUDGET = 3000, 150_000


def is_main(op: Operator, dtype: torch.dtype) -> bool:
    return dtype == next((x for x in MAIN_DTYPES if x in op.dtypes("cpu")), torch.float32)


def statements(
    function: Any, hint: str, args: Any, kwargs: Any, bound: dict[str, tuple[Any, Any]]
) -> list[str]:
    """Source for a call. `bound` has, by name, what stands for a variable there, and what makes its value."""
    names = source.Names()
    if path := source.path_of(function, hint):
        for name, (placeholder, _) in bound.items():
            names.bind(placeholder, name)
        return [f"result = {names.call(path, args, kwargs)}"]
    values = {id(placeholder): make() for placeholder, make in bound.values()}
    for name, (placeholder, _) in bound.items():
        if isinstance(values[id(placeholder)], torch.Tensor):
            names.bind(values[id(placeholder)], name)
    args, kwargs = map_leaves(lambda x: values.get(id(x), _on_host(x)), (args, kwargs))
    *lines, last = source.statements(function, args, kwargs, names)
    temporary, _, expression = lines[-1].partition(" = ") if lines else ("", "", "")
    return [*lines[:-1], f"result = {expression}"] if last == f"result = {temporary}" else [*lines, last]


def _on_host(x: Any) -> Any:
    return torch.device("cpu") if x is DEVICE else x


def suits(call: Call) -> bool:
    is_refused = call.expected and isinstance(call.expected.result, Raises)
    is_fatal = None if is_refused else call.op.traits.fatal_on_cpu
    is_whole = call.repeats == 1 and not any(isinstance(x, Tiled) for x in call.operands)
    return (
        is_whole
        and sum(x.size for x in call.operands) <= _MOST_ELEMENTS
        and not (is_fatal and is_fatal(call))
    )


def needs_of(call: Call) -> frozenset[Capability]:
    """Inside a graph a compiler needs no views, and no writes to its own temporaries."""
    is_complex = any(x.dtype.is_complex for x in call.operands)
    found = set(needs.of_call(call.op.name, call.function, call.kwargs, is_complex=is_complex))
    found -= {Capability.INPLACE, Capability.OUT}
    return frozenset(found | {Capability.RANDOM} if call.op.traits.random else found)


def _body(call: Call, inputs: dict[str, Array], kwargs: dict[str, Any]) -> list[str]:
    def placed(x: Array) -> torch.Tensor:
        return Placed(x, call.layout_of(x), torch.device("cpu")).tensor

    bound = {name: (x, partial(placed, x)) for name, x in inputs.items()}
    return statements(call.function, call.op.name, call.args, kwargs, bound)


def graph_of(name: str, call: Call, answer: Reference | None = None) -> Graph | None:
    """None for a call that is too large, has no source, or has nothing to be compared with."""
    if not suits(call):
        return None
    answer = answer or reference(call)
    outputs = [x for x in answer.outputs if isinstance(x, Expected)]
    if isinstance(answer.result, Unverifiable) or any(x.whole or x.may_be_refused for x in outputs):
        return None
    if call.derived_from:
        forward = graph_of(name, call.origin.variant("", layouts=call.layouts))
        incoming = tuple(x.laid_out(call.layout_of(x)) for x in call.args[2])
        passed = Backward(call.differentiated, call.seeded, incoming, answer)
        return forward and replace(forward, backward=passed)
    targets, kwargs = list(leaves(call.args[0])) if call.form is Form.INPLACE else [], call.kwargs
    if call.form is Form.OUT:
        targets = [poison(x.shape, x.dtype) for x in outputs]
        kwargs = kwargs | {"out": tuple(targets) if call.several_outs else targets[0]}
    inputs = {f"x{number}": x for number, x in enumerate(dict.fromkeys((*call.operands, *targets)))}
    try:
        body = with_stock_kernels(_body, call, inputs, kwargs)
    except source.UnscriptableError:
        return None
    if targets and not isinstance(answer.result, Raises):
        written = ", ".join(next(key for key in inputs if inputs[key] is x) for x in targets)
        body[-1:] = [
            body[-1].removeprefix("result = "),
            f"result = {written}{',' * answer.has_several_results}",
        ]
        answer = replace(answer, updates=answer.updates | dict(zip(targets, outputs, strict=True)))
    return Graph(name, call.op, inputs, tuple(body), answer, call.layouts, needs=needs_of(call))


def _static(name: str, call: Call, answer: Callable[[Call], Reference] = reference) -> Graph | None:
    graph = graph_of(name, call, answer(call)) if suits(call) else None
    return graph and (graph if graph.is_invalid else graph.after_other_data())


def _dynamic(name: str, call: Call) -> Graph | None:
    """The earlier call has other scalars, and other sizes if its space can say which go together."""
    if not (graph := graph_of(name, call)) or graph.is_invalid:
        return None
    space = Combinations(call.op, call.point.dtype, bool(call.derived_from)) if call.point else None
    other = space.resized(call) if space else call
    if other and not call.derived_from:
        other = next(islice(variants.nearby_scalars(other), 2, None), None if other is call else other)
    earlier = graph_of(name, other) if other else None
    return replace(graph.after(None if earlier and earlier.is_invalid else earlier), dynamic=True)


def _both_ways(name: str, call: Call, dynamic_share: float) -> Iterator[Candidate]:
    yield name, partial(_static, name, call)
    if ids.seed(call.op, name) % 64 < 64 * dynamic_share:
        yield f"{name}@dynamic", partial(_dynamic, f"{name}@dynamic", call)


def other_way(call: Call, seed: int) -> Call | None:
    """In another layout, in place or with `out=`. Compilers choose layouts, so permuted ones come up most."""
    if call.form is not Form.FUNCTION or call.layouts:
        return None
    orders = (*[layouts.CHANNELS_LAST] * 4, layouts.TRANSPOSED, layouts.PERMUTED)
    ways: list[Callable[[], Iterator[Call]]] = [
        *(partial(variants.uniformly, call, x) for x in (*orders, layouts.SLICED, layouts.BROADCAST)),
        *[lambda: variants.in_place(call, reference(call), PLAIN)] * 2,
        lambda: variants.into_out(call, reference(call), PLAIN),
    ]
    first = seed % len(ways)
    return next((found for way in (*ways[first:], *ways[:first]) for found in way()), None)


def _some(calls: Iterable[Call], count: float, dtype: torch.dtype) -> list[Call]:
    """A seeded sample, which differs by dtype. Up to a third is kept for empty and 0-dim operands."""
    distinct = {call.label: call for call in calls if suits(call)}
    ordered = sorted(distinct.values(), key=lambda call: ids.seed(call.op, dtype, call.label))
    edges = [call for call in ordered if any(not (x.size and x.ndim) for x in call.operands[:1])]
    return list(dict.fromkeys((*edges[: round(count / 3)], *ordered)))[: round(count)]


def _has_law(op: Operator) -> bool:
    return op.traits.random and hasattr(op.family, "calls_of_shape")


def from_source(op: Operator, dtype: torch.dtype, name: str) -> Iterable[Call]:
    if name == "samples":
        return op.samples(dtype)
    if name == "distribution":
        return parameter_sets(op, dtype, _DRAWS) if _has_law(op) else ()
    axis: Any = name
    return op.calls(axis, dtype)


def sampled(space: Combinations, key: str, kind: Kind) -> Call | None:
    return space.sampled(key, _LARGE_BUDGET if kind is Kind.LARGE else _BUDGET, kind)


def _points(space: Combinations, share: float) -> Iterable[Call]:
    kinds = [(kind, n) for kind, count in _POINTS.items() for n in range(round(count * share))]
    found = (sampled(space, f"compile/{kind}/{n}", kind) for kind, n in kinds)
    return {call.label: call for call in found if call}.values()


def one_call(op: Operator, dtype: torch.dtype) -> Iterator[Candidate]:
    """The first typical call that can be a graph. A random operator draws enough to show its law."""
    source = "distribution" if _has_law(op) else "typical"
    graphs = (_static(f"{source}/{call.label}", call) for call in from_source(op, dtype, source))
    if graph := next(filter(None, graphs), None):
        yield graph.name, lambda: graph


def many_calls(op: Operator, dtype: torch.dtype) -> Iterator[Candidate]:
    share = 1 if is_main(op, dtype) else _SHARE
    for name, count in _COUNTS.items():
        if name != "outliers":
            for call in _some(from_source(op, dtype, name), count * share, dtype):
                seed, often = ids.seed(op, dtype, call.label), 4 if name == "typical" else 1
                yield from _both_ways(f"{name}/{call.label}", call, often * share / 4)
                if seed % 64 < 32 * often * share and (other := other_way(call, seed // 64)):
                    yield from _both_ways(f"{name}/{other.label}", other, often * share / 4)
        elif dtypes.is_inexact(dtype) and not (op.traits.random or op.leaves_out(name, dtype)):
            odd = (x for call in op.calls("typical", dtype) for x in with_outliers(call))
            for call in () if op.traits.elementwise else _some(odd, count * share, dtype):
                yield (label := f"{name}/{call.label}"), partial(_static, label, call, keeping_nan)
    if dtype == torch.bfloat16 and not (op.aten or op.traits.random):
        typical = _some(op.calls("typical", dtype), _COUNTS["typical"] / 2, dtype)
        for call in _some(chain(*map(perturbed.mixed, typical)), _MOST_MIXED, dtype):
            yield (label := f"mixed/{call.label}"), partial(_static, label, call)
    for call in _points(Combinations(op, dtype), share):
        yield from _both_ways(f"combinations/{call.label}", call, share * 2 / 3)


def _at_ties(name: str, call: Call) -> Graph | None:
    found = subgradients.backward_at_ties(call)
    return _static(name, found) if found else None


def backward_calls(op: Operator, dtype: torch.dtype) -> Iterator[Candidate]:
    share = 1 / 2 if is_main(op, dtype) else _SHARE / 2

    def differentiated(name: str, call: Call, make: Callable[[str, Call], Graph | None]) -> Graph | None:
        return next((make(name, derived) for derived in backward(call)), None)

    for name in ("typical", "arguments", "samples"):
        for call in _some(from_source(op, dtype, name), _COUNTS[name] * share, dtype):
            if call.form is Form.FUNCTION and all(x.layout is PLAIN for x in call.operands):
                yield (label := f"{name}/{call.label}"), partial(differentiated, label, call, _static)
    for call in _some(op.calls("typical", dtype), _COUNTS["typical"] * share * 2, dtype):
        yield (label := f"ties/{call.label}"), partial(_at_ties, label, call)
    for call in _points(Combinations(op, dtype, gradients=True), share):
        yield from _both_ways(f"combinations/{call.label}", call, share)


def has_invalid_calls(op: Operator, dtype: torch.dtype) -> bool:
    return op.has("errors", dtype) or not (op.aten or op.traits.random)


def invalid_calls(axis: Axis, op: Operator, dtype: torch.dtype) -> Iterator[Candidate]:
    refused = (call.variant("", expected=Reference(Raises())) for call in op.calls(axis, dtype))
    found = _some(refused, _MOST_INVALID, dtype)
    if axis == "errors" and not (op.aten or op.traits.random):  # private kernels check little
        typical = _some(op.calls("typical", dtype), _COUNTS["typical"] / 2, dtype)
        found += _some(chain(*map(perturbed.refused, typical)), _MOST_INVALID, dtype)
    for call in found:
        yield call.label, partial(graph_of, call.label, call)
