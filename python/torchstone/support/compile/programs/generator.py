"""Builds programs of two to eight operators around an operator. Each depends on its id alone."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from random import Random

import torch

from torchstone.catalogue.operator import Operator
from torchstone.core import dtypes, float_errors, host, ids
from torchstone.core.used_by_models import MODEL_OPERATORS
from torchstone.core.vocabulary import Capability
from torchstone.device.device import Device
from torchstone.operators.families import catalogue
from torchstone.support.compile import call_graphs
from torchstone.support.compile.graph import Graph
from torchstone.support.compile.graph_runs import Pack
from torchstone.support.compile.programs import consumers, cores, gradients, movements, mutations, reduction
from torchstone.support.compile.programs.builder import Builder, Var, require
from torchstone.support.compile.programs.interpreter import Interpreter
from torchstone.support.compile.programs.patterns import PATTERNS
from torchstone.support.compile.programs.steps import Program, RejectedError, SpoiledError

LEAST_STEPS, MOST_STEPS = 2, 8
#: How many programs a case has in the operator's main dtype, and in the others that have any.
_MAIN_COUNT = 120
_COUNTS = {torch.int64: 24, torch.uint8: 16, torch.int8: 12, torch.bfloat16: 12, torch.bool: 10}
_COUNTS |= dict.fromkeys((torch.float16, torch.int32, torch.float64, torch.complex64), 6)
#: The operators that most graphs hold get so many times as many: those that models call, and these.
_COMMON_FACTOR = 4
_COMMON = """
    view reshape permute transpose t squeeze unsqueeze expand flatten select slice narrow split chunk unbind
    as_strided diagonal unfold slice_scatter select_scatter amin min max prod floor_divide remainder fmod div
    arange full zeros ones full_like zeros_like ones_like gt ge le ne minimum scatter_reduce nn.functional.pad
"""
_ATTEMPTS, _TRIES = 8, 24
_LENGTHS = (2, 2, 2, 3, 3, 3, 3, 3, 4, 4, 4, 4, 5, 5, 6, 8)
_ACTIONS = {"read latest": 20, "read result": 5, "read operand": 3, "read any": 1, "again": 2}
_ACTIONS |= {"write latest": 4, "write result": 2, "write operand": 4, "write any": 2}
_NAME = re.compile(r"(\d{1,9})(?:\+data=(-?\d{1,20}))?\+")


def has_programs(op: Operator, dtype: torch.dtype) -> bool:
    """An overload that only backends see has them in one dtype."""
    return call_graphs.is_main(op, dtype) or (dtype in _COUNTS and not op.aten)


def is_in_sample(op: Operator, dtype: torch.dtype) -> bool:
    """A third of the operators that models call."""
    return op.full_name in MODEL_OPERATORS and ids.seed(op, "program") % 3 == 0


def candidates(
    op: Operator, dtype: torch.dtype, count: int | None = None, names: Iterable[str] = ()
) -> Iterator[call_graphs.Candidate]:
    """The first so many, unless each of `names` begins as that of one program does."""
    named = [_NAME.match(name) for name in names]
    keys = [(int(x[1]), x[2] or "") for x in named if x]
    if not named or not all(named):
        factor = _COMMON_FACTOR if op.full_name in MODEL_OPERATORS or op.name in _COMMON.split() else 1
        count = count or factor * (_MAIN_COUNT if call_graphs.is_main(op, dtype) else _COUNTS[dtype])
        keys = [*((number, "") for number in range(count)), *keys]
    for number, seed in dict.fromkeys(keys):
        if graph := graph_at(op, dtype, number, seed):
            yield graph.name, partial(_same, graph)


def _same(graph: Graph) -> Graph:
    return graph


def graph_at(op: Operator, dtype: torch.dtype, number: int, seed: str = "") -> Graph | None:
    """None if no attempt gave a valid program. `seed` is that of `--explore`."""
    key = f"{op}/{dtypes.name_of(dtype)}/programs/{seed}/{number}"
    rng = Random(ids.seed(key))
    dynamic, differentiable = (
        rng.random() < 0.25,
        rng.random() < 0.2 and gradients.can_differentiate(op, dtype),
    )
    with host.current.get().aside(), float_errors.ignoring(), torch.random.fork_rng([]):
        for attempt in range(_ATTEMPTS):
            build = partial(_graph, op, dtype, f"{key}/{attempt}", dynamic, differentiable and attempt < 4)
            if not (graph := build(resized=False)):
                continue
            assert graph.program is not None
            steps = graph.program.steps
            graph = replace(graph.after(build(resized=True) if dynamic else None), dynamic=dynamic)
            words = [str(number), *[f"data={seed}"] * bool(seed), *(x.name for x in steps)]
            words += ["dynamic"] * dynamic + ["backward"] * bool(graph.backward)
            name = ids.label("+".join(words).replace("nn.functional.", "").replace(" ", "-"))
            return _with_valid_earlier(replace(graph, name=name))
    return None


def _graph(
    op: Operator, dtype: torch.dtype, key: str, dynamic: bool, differentiable: bool, *, resized: bool
) -> Graph | None:
    torch.default_generator.manual_seed(ids.seed(key))
    b = Builder(key, differentiable=differentiable)
    try:
        program = _build(b, op, dtype, dynamic=dynamic, resized=resized)
        require(LEAST_STEPS <= len(program.steps) <= MOST_STEPS)
        return _of_program(program, b.interpreter, differentiable=differentiable and not resized)
    except (RejectedError, SpoiledError):
        return None


def _build(b: Builder, op: Operator, dtype: torch.dtype, *, dynamic: bool, resized: bool) -> Program:
    length, outside, again = b.one_of(_LENGTHS), 0, None
    if is_pattern := op.name in PATTERNS and b.chance(0.35):
        latest = [b.one_of(PATTERNS[op.name])(b, dtype, b.one_of((5, 8, 17)) + 3 * resized)]
        operands = b.variables
    else:
        call = cores.chosen(b, op, dtype, dynamic=dynamic, resized=resized)
        is_aliased = not b.differentiable and b.chance(0.08)
        made = cores.operands_of(b, call, 0 if is_aliased else min(b.one_of((0, 1, 1, 1, 2)), length - 1))
        again = cores.caller(b, call, made)
        operands = [x for operand, x in made.items() if not operand.host]
        if is_aliased:  # two arguments share memory, and one is written before the other is read
            pair = [base := b.one_of(operands), movements.view(b, base)]
            require(len(b.steps) == 1 and not b.steps[0].is_sequence)
            (written, read), outside, latest = (pair[n] for n in b.shuffled(2)), 1, again()
            mutations.write(b, written)
            consumers.consume(b, read)
        else:
            if operands and len(b.steps) + 2 < length and b.chance(0.25):
                with b.tentatively():
                    b.one_of((consumers.consume, mutations.write))(b, b.one_of(operands))
            latest = again()
    core = latest
    for _ in range(_TRIES):
        if len(b.steps) >= length:
            break
        with b.tentatively():
            found = _next(b, latest, core, operands, again)
            require(len(b.steps) <= MOST_STEPS)
            latest = found
    if b.differentiable and len(b.steps) < MOST_STEPS and b.chance(0.35):
        with b.tentatively():  # a loss, whose gradient is expanded
            b.call(b.one_of(("sum", "sum", "mean")), latest[0])
    return reduction.pruned(
        Program(
            op,
            b.interpreter.inputs,
            tuple(b.steps),
            _outputs(b, outside, is_pattern and b.chance(0.7)),
            outside,
        )
    )


def _next(
    b: Builder, latest: list[Var], core: list[Var], operands: list[Var], again: Callable[[], list[Var]] | None
) -> list[Var]:
    """Every step touches the call's results, its operands, or what was made of them."""
    action = b.weighted(_ACTIONS)
    if action == "again":
        return again() if again else latest
    around = [x for x in b.variables if any(x.text in step.reads for step in b.steps)]
    x = b.one_of({"latest": latest, "result": core, "operand": operands, "any": around}[action.split()[1]])
    if action.startswith("read"):
        return [consumers.consume(b, x)]
    written = mutations.write(b, x)
    return b.one_of((latest, latest, core, [written], [x], operands[:1] or latest))


def _outputs(b: Builder, outside: int, is_fused: bool) -> tuple[str, ...]:
    """All that no later step reads, and some that one does. After a write, more of them."""
    share = 0.5 if any(step.writes for step in b.steps) else 0 if is_fused else 0.15
    found = []
    for position, step in enumerate(b.steps[outside:], outside):
        used = {name for later in b.steps[position + 1 :] for name in later.reads if name not in later.writes}
        found += [name for name in step.targets if b.chance(share) or name not in used]
    return tuple(found)


def _of_program(program: Program, interpreter: Interpreter, *, differentiable: bool) -> Graph:
    last, forward = interpreter.conclusion(program.outputs)
    lines = [step.source for step in program.steps]
    outside, body = (
        [x for own in part for x in own] for part in (lines[: program.outside], lines[program.outside :])
    )
    names = {step.op.full_name if step.op else step.name.removesuffix("_") for step in program.steps}
    is_random = any((x.op and x.op.traits.random) or x.name == "randperm" for x in program.steps)
    is_unbacked = "masked_select" in names or any(".item()" in line for line in body)
    graph = Graph(
        "",
        program.op,
        program.inputs,
        (*body, last),
        forward,
        outside=tuple(outside),
        operators=frozenset(names & catalogue().keys()),
        dtypes=frozenset(x.dtype for x in interpreter.tensors.values()),
        needs=frozenset([Capability.RANDOM] * is_random + [Capability.DYNAMIC_SHAPES] * is_unbacked),
        program=program,
    )
    if not differentiable:
        return graph
    require(not forward.updates)
    graph = replace(graph, backward=gradients.backward_of(graph))
    require(graph.backward and gradients.is_well_conditioned(graph))
    return graph


def _runs(graph: Graph) -> bool:
    try:
        Pack(Device("cpu"), [graph]).run()
    except Exception:
        return False
    return True


def _with_valid_earlier(graph: Graph) -> Graph:
    """Other values may lead to a division by 0, or to an index out of range."""
    return graph if _runs(graph) else replace(graph, earlier=None)


def like(graph: Graph, program: Program) -> Graph | None:
    """Another program, compiled as this graph is."""
    with suppress(RejectedError, SpoiledError), host.current.get().aside(), float_errors.ignoring():
        require(program.steps)
        found = _of_program(program, Interpreter.of(program), differentiable=bool(graph.backward))
        found = replace(found, name=graph.name, dynamic=graph.dynamic)
        if graph.earlier is None:
            return found
        before = dict(zip(graph.inputs, graph.earlier, strict=True))
        if graph.dynamic and before.keys() >= program.inputs.keys() and not graph.numbers:
            return _with_valid_earlier(replace(found, earlier=tuple(before[x] for x in program.inputs)))
        return _with_valid_earlier(found.after_other_data())
    return None
