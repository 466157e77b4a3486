"""Traces which operators, or else which other cases, reach each ATen operator: `python checks/aten_reach.py`.

It writes the table by which `--op` takes ATen's names. That takes about three minutes.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from torch.autograd import forward_ad, profiler_legacy

from torchstone.catalogue.calls import DEVICE, Call
from torchstone.catalogue.operator import Operator
from torchstone.core.arrays import Array, leaves, map_leaves
from torchstone.core.results import Record, Selection
from torchstone.device.device import Device
from torchstone.judge.findings import Findings
from torchstone.operators import aten_names, catalogue
from torchstone.operators.names import known
from torchstone.runner.execution import Execution, Options
from torchstone.runner.followups import Steps
from torchstone.runner.plan import Case
from torchstone.runner.tasks import Done
from torchstone.runner.watching import Watching

#: A name selects at most so many operators, of those that do least besides reaching it.
MOST = 6
SUITES = ("kinds", "memory", "random", "runtime", "serialization", "training")
SIM_PROFILE = Path(__file__).parents[1] / "python" / "torchstone" / "sim" / "profile.toml"
_LARGEST = 20_000


def profiled(function: Callable[[], object]) -> set[str]:
    """Unlike a dispatch mode, the profiler sees composites and calls inside kernels. Empty if it raises."""
    torch.autograd._enable_profiler_legacy(profiler_legacy.profile().config())
    returned = False
    with suppress(Exception):
        function()
        returned = True
    names = {event.name() for thread in torch.autograd._disable_profiler_legacy() for event in thread}
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::") and returned}


def _is_inexact(x: object) -> bool:
    return isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex())


def _made(call: Call, function: Callable[..., object], wrap: Callable[..., object] = lambda x: x) -> Callable:
    """The call, with its operands placed already."""
    cpu = Device("cpu")
    placed = {x: cpu.upload(x) for x in call.operands}
    placed = {x: wrap(tensor) if _is_inexact(tensor) else tensor for x, tensor in placed.items()}
    args, kwargs = map_leaves(
        lambda x: placed[x] if isinstance(x, Array) else cpu.torch if x is DEVICE else x,
        (call.args, call.kwargs),
    )
    return partial(function, *args, **kwargs)


def _derivatives(call: Call) -> Iterator[set[str]]:
    made = _made(call, call.function, torch.Tensor.requires_grad_)
    results: list[object] = []
    yield profiled(lambda: results.append(made()))
    inputs = [x for x in leaves((made.args, made.keywords)) if _is_inexact(x)]
    for _ in range(2 if call.op.info.supports_gradgrad else 1):
        outputs = [x for x in leaves(results) if _is_inexact(x) and x.requires_grad]
        seeds = [torch.ones_like(x, requires_grad=True) for x in outputs]
        backward = partial(torch.autograd.grad, outputs, inputs, seeds, retain_graph=True, allow_unused=True)
        yield profiled(backward)
        results.clear()
        yield profiled(lambda backward=backward: results.append(backward(create_graph=True)))
    if call.op.info.supports_forward_ad:
        with forward_ad.dual_level():
            yield profiled(_made(call, call.function, lambda x: forward_ad.make_dual(x, torch.ones_like(x))))


def traces(op: Operator) -> Iterator[set[str]]:
    """Those of its small calls on the CPU, with their in-place forms and derivatives."""
    supported = op.dtypes("cpu")
    main = [torch.float32] if torch.float32 in supported else supported[:1]
    for dtype in (*main, *(x for x in (torch.complex64, torch.int64) if x in supported and x not in main)):
        calls = list(op.calls("typical", dtype))
        if dtype in main:
            calls += [*islice(op.calls("arguments", dtype), 24), *op.samples(dtype)[:24]]
        seen = []
        for call in (call for call in calls if sum(x.size for x in call.operands) <= _LARGEST):
            yield (trace := profiled(_made(call, call.function)))
            if trace and trace not in seen:
                seen.append(trace)
                if "inplace" in call.forms:
                    yield profiled(_made(call, call.forms["inplace"]))
                if op.has_derivatives(dtype):
                    with suppress(RuntimeError):  # not every operand can have a gradient or a tangent
                        yield from _derivatives(call)


def namesakes(packet: str, operators: Collection[str]) -> dict[str, int]:
    """With the length of what each shares with its name: `select` is one of `select_backward`."""
    words = f"_{packet.strip('_')}_"
    return {name: len(x) for name in operators if f"_{(x := name.rpartition('.')[2].strip('_'))}_" in words}


def chosen(packet: str, sizes: dict[str, int]) -> list[str]:
    """Of the operators that reach it, each with its shortest such trace: its namesakes, or the shortest."""
    alike = namesakes(packet, sizes)
    names = [name for name, length in alike.items() if length == max(alike.values())] or list(sizes)
    shortest = min(sizes[name] for name in names)
    near = sorted((sizes[name], name) for name in names if sizes[name] <= shortest * 3 / 2 + 1)
    return sorted(name for _, name in near[:MOST])


def of_operators() -> dict[str, list[str]]:
    """Only those that need a table: the rules and `resolve` do not lead to an operator that reaches them."""
    sizes: dict[str, dict[str, int]] = defaultdict(dict)
    for op in catalogue().values():
        for trace in () if op.exclusion_reason("cpu") else traces(op):
            for packet in trace:
                sizes[packet][op.name] = min(len(trace), sizes[packet].get(op.name, len(trace)))

    return {packet: chosen(packet, sizes[packet]) for packet in sizes if not is_named(packet, sizes[packet])}


def is_named(packet: str, reaching: Collection[str] | None = None) -> bool:
    """Whether it needs no table to find an operator, or one of these."""
    named = known(f"aten::{packet}") or known(f"aten::{aten_names.function_of(packet)}")
    fits = (reaching is None or op.aten or op.name in reaching for op in named)
    return bool(aten_names.by_rule(packet)) or any(fits)


class Tracing(Execution):
    """Keeps apart what each case reaches."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.by_case: dict[str, set[str]] = {}

    def _judge(self, case: Case, done: Done, watching: Watching) -> Steps[Record]:
        if isinstance(done.result, Findings):
            self.by_case[case.id] = done.result.reached
        return super()._judge(case, done, watching)


def of_other_cases(backend: str, profile: str | None, suites: tuple[str, ...]) -> dict[str, list[str]]:
    """Of the cases that have no operator, those with the shortest traces."""
    execution = Tracing(Options(backend, profile=profile, selection=Selection(suites=suites)))
    firsts: dict[tuple[object, ...], Case] = {}
    for case in sorted((x for x in execution.cases if not x.op), key=lambda x: x.dtype != torch.float32):
        firsts.setdefault((case.test, case.subject), case)
    list(execution.records(list(firsts.values()), trace=True))
    found = defaultdict(list)
    for case, names in sorted(execution.by_case.items(), key=lambda item: (len(item[1]), item[0])):
        for packet in {x.removeprefix("aten::").partition(".")[0] for x in names if x.startswith("aten::")}:
            found[packet].append(case)
    return {packet: sorted(cases[:MOST]) for packet, cases in found.items()}


def main() -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    # Workers are forked, and so come before autograd has started its threads here.
    # The simulated device has no sparse or quantized tensors.
    cases = of_other_cases("cpu", None, ("kinds",)) | of_other_cases("sim", str(SIM_PROFILE), SUITES)
    operators = of_operators()
    rows = [(packet, "operators", names) for packet, names in operators.items()]
    for packet in cases:
        if not is_named(packet) and not namesakes(packet, operators.get(packet, ())):
            rows.append((packet, "cases", cases[packet]))
    lines = (f"{packet}\t{kind}\t{' '.join(names)}\n" for packet, kind, names in sorted(rows))
    aten_names.TABLE.write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
