"""Runs the graphs of a case as its subcases."""

import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count, islice

import torch

from torchstone.accuracy.expected import Mismatch
from torchstone.catalogue.operator import Operator
from torchstone.core import absence, dtypes
from torchstone.core.results import PACKED, Missing
from torchstone.core.vocabulary import OracleKind, Symptom
from torchstone.judge.expect import Expect
from torchstone.judge.findings import IN_A_PACK
from torchstone.operators.families import catalogue
from torchstone.support.compile import compilers
from torchstone.support.compile.call_graphs import Candidate
from torchstone.support.compile.graph import Graph
from torchstone.support.compile.graph_shrinking import explanation, in_company
from torchstone.support.compile.judging import Judge, Judgement
from torchstone.support.compile.packs import OVERLOAD, judge_pack, packs
from torchstone.support.compile.programs import generator

Candidates = Callable[[Operator, torch.dtype], Iterable[Candidate]]

#: `--explore` draws so many programs at a time, and none once a case has so many failures.
_BATCH, _MOST_FAILURES = 6, 50
#: By case, the graphs that were judged in the pack of an earlier one.
_ahead: dict[str, dict[Graph, Judgement | None]] = {}
#: The seconds that this worker's earlier cases took less, or more, than their share.
_carried = {"seconds": 0.0}


def expect_compiled(
    expect: Expect, op: Operator, dtype: torch.dtype, candidates: Candidates, *, watched: bool = False
) -> None:
    """Each is a subcase. If they are `watched`, what the compiler hands back to eager is noted."""
    if _is_available(expect):
        _Case(expect, watched).run(op, dtype, candidates)


def expect_programs(expect: Expect, op: Operator, dtype: torch.dtype, how_many: int | None = None) -> None:
    """The first programs around the operator, those that the run names, and those of `--explore`."""
    if not _is_available(expect):
        return
    job, case = expect.job, _Case(expect)
    names = [job.explain.subcase] if job.explain else job.only or ()
    if not (job.exploration and job.exploration.is_all) or job.only or job.explain:
        case.run(op, dtype, partial(generator.candidates, count=how_many, names=names))
    if job.exploration and job.only is None and not job.explain:
        case.explore(op, dtype, job.exploration.seconds, job.exploration.seed)


def _is_available(expect: Expect) -> bool:
    profile = expect.claims.profile
    if reason := compilers.unavailable_reason(
        profile.export_compiler or profile.compiler, expect.device.torch.type
    ):
        expect.unverified(reason)
    return not reason


class _Case:
    def __init__(self, expect: Expect, watched: bool = False) -> None:
        self._expect, self._judge = expect, Judge.of(expect.device, expect.claims, watches=watched)

    def run(self, op: Operator, dtype: torch.dtype, candidates: Candidates) -> None:
        expect, job = self._expect, self._expect.job
        if job.explain:
            for graph in _graphs(candidates(op, dtype), job.explain.subcase.__eq__):
                expect.findings.explanation = explanation(expect, self._judge, graph)
            return
        if job.id not in _ahead:
            _ahead.clear()
            own = {job.id: _graphs(candidates(op, dtype), expect.selects)}
            for other in job.pack or ():
                arguments = catalogue()[str(other.op)], dtypes.parse(str(other.dtype))
                own[other.id] = _graphs(candidates(*arguments), lambda name: True)
            judged = self._in_packs([graph for graphs in own.values() for graph in graphs])
            _ahead.update({key: {x: judged.get(x) for x in graphs} for key, graphs in own.items()})
        if not (found := _ahead.pop(job.id)) and job.only is None:
            expect.unverified("it has no such call with both source in plain PyTorch and a reference")
        for graph, judgement in found.items():
            self._subcase(graph, judgement)

    def explore(self, op: Operator, dtype: torch.dtype, seconds: float, seed: int) -> None:
        expect, numbers = self._expect, count()
        end = time.monotonic() + seconds + _carried["seconds"]
        while time.monotonic() < end and len(expect.findings.failures) < _MOST_FAILURES:
            drawn = (generator.graph_at(op, dtype, n, str(seed)) for n in islice(numbers, _BATCH))
            graphs = list(filter(None, drawn))
            judged = self._in_packs(graphs)
            for graph in graphs:
                self._subcase(graph, judged.get(graph))
                expect.forget(graph.name)
            if not judged and not any(x.unclaimed_reason(expect.claims) is None for x in graphs):
                break
        _carried["seconds"] = end - time.monotonic()
        if not (expect.findings.checks or expect.findings.ran or expect.findings.unclaimed):
            expect.unverified("--explore had no time left for it, or drew no valid program")

    def _in_packs(self, graphs: Sequence[Graph]) -> dict[Graph, Judgement]:
        expect, found = self._expect, dict[Graph, Judgement]()
        due = [x for x in graphs if expect.is_pending(x.name) and not x.unclaimed_reason(expect.claims)]
        due = [x for x in due if not self._judge.hardware_reason(x)]
        for pack in packs(due) if expect.job.pack is not None else ():
            if len(pack) > 1:
                with expect.device.lock:
                    found |= judge_pack(self._judge, pack, partial(expect.announce, IN_A_PACK))
        expect.announce("")
        return found

    def _subcase(self, graph: Graph, judgement: Judgement | None) -> None:
        expect = self._expect

        def counted() -> list[Mismatch]:
            found, findings = judgement or self._judge.blamed(graph), expect.findings
            findings.checks += found.checks
            findings.fallbacks |= found.fallbacks
            if found.checks:
                kind = graph.reference.kind
                findings.oracles.add(OracleKind.RELATION if kind is OracleKind.CPU else kind)
            if found.unverified:
                expect.unverified(found.unverified)
            if found.error and not any(x.symptom is Symptom.RAISED for x in findings.failures):
                print(
                    f"In subcase {graph.name}:\n{''.join(traceback.format_exception(found.error))}",
                    flush=True,
                )
            for mismatch in found.mismatches:
                if mismatch.symptom is Symptom.RAISED and absence.says_absent(mismatch.message):
                    findings.missing.update(_missing(graph, mismatch.message))
            return found.mismatches

        expect.judged(graph.name, str(graph), counted, graph.unclaimed_reason(expect.claims))
        if judgement and judgement.in_company:
            expect.judged(PACKED + graph.name, str(graph), lambda: judgement.in_company)
            if not expect.findings.explanation:
                expect.announce(IN_A_PACK)
                expect.findings.explanation = in_company(expect, self._judge, graph, judgement)
                expect.announce("")
        if graph.is_invalid and graph.name in expect.findings.ran[-1:]:
            expect.stop_if_lost()


def _graphs(candidates: Iterable[Candidate], wanted: Callable[[str], bool]) -> list[Graph]:
    return [graph for name, make in candidates if wanted(name) and (graph := make())]


def _missing(graph: Graph, message: str) -> list[Missing]:
    """The overload that the compiler's error names, or else the operator that was called."""
    if found := OVERLOAD.search(message):
        return [Missing(f"aten::{'.'.join(filter(None, found.groups()))}")]
    name = graph.op.name.rpartition(".")[2]
    return [Missing(f"aten::{name}")] if hasattr(torch.ops.aten, name) and not graph.program else []
