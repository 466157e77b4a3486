"""Takes from a failing graph all that the failure can do without, and explains what is left."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from torchstone.accuracy.expected import Mismatch
from torchstone.core.errors import encodable
from torchstone.core.layouts import PLAIN
from torchstone.core.results import PACKED, Explanation
from torchstone.core.vocabulary import Symptom
from torchstone.device import gate
from torchstone.explain.script import assembled
from torchstone.judge.errands import Purpose
from torchstone.judge.expect import Expect
from torchstone.support.compile import scripts
from torchstone.support.compile.graph import Graph
from torchstone.support.compile.judging import Judge, Judgement, kind_of
from torchstone.support.compile.programs import generator, reduction
from torchstone.support.compile.programs.steps import Program

#: Each is a compilation.
_MOST_TRIALS = 40
_NOT_ALONE = "not by itself: it passed when it was compiled alone, in a new process"


class Shrinker:
    def __init__(self, judge: Judge, graph: Graph, symptom: Symptom, beat: Callable[[], None]) -> None:
        self._judge, self._symptom, self._beat, self._left = judge, kind_of(symptom), beat, _MOST_TRIALS
        self.graph, self.found = graph, Judgement()

    @property
    def mismatch(self) -> Mismatch:
        return next(x for x in self.found.mismatches if kind_of(x.symptom) is self._symptom)

    def fails(self, graph: Graph | None) -> bool | None:
        """If so, it becomes the graph to shrink. None if that is not known."""
        if graph is None or not self._left:
            return None
        self._left -= 1
        self._beat()
        found = self._judge.blamed(graph)
        if self._symptom in found.symptoms:
            self.graph, self.found = graph, found
            return True
        return None if found.mismatches or found.unverified else False

    def shrink(self) -> list[str]:
        conditions = list(self._circumstances())
        while (program := self.graph.program) and not self.graph.is_invalid:
            if not any(self.fails(self._of_program(x)) for x in reduction.simpler(program)):
                break
        return [*conditions, *self._layouts()]

    def _of_program(self, program: Program) -> Graph | None:
        return generator.like(self.graph, program)

    def _circumstances(self) -> Iterator[str]:
        if self.graph.earlier is not None and self.fails(replace(self.graph, earlier=None)) is False:
            is_alike = [x.shape for x in self.graph.earlier] == [x.shape for x in self.graph.inputs.values()]
            yield f"only after a call with other {'values' if is_alike else 'sizes'}"
        if self.graph.dynamic and self.fails(replace(self.graph, dynamic=False)) is False:
            yield "only with dynamic shapes"
        if self.graph.backward and self.fails(replace(self.graph, backward=None)) is False:
            yield "only with gradients"

    def _layouts(self) -> Iterator[str]:
        if self.graph.op.traits.layout_sensitive:
            return
        for name in list(self.graph.inputs):
            graph = self.graph
            if (layout := graph.layout_of(x := graph.inputs[name])) is PLAIN:
                continue
            plain = replace(graph, layouts={**graph.layouts, x: PLAIN})
            if graph.program:
                inputs = {**graph.program.inputs, name: x.laid_out(PLAIN)}
                plain = self._of_program(replace(graph.program, inputs=inputs))  # type: ignore[assignment]
            if self.fails(plain) is False:
                yield f"only when {name} is {layout.name}"


def _culprit(graph: Graph) -> str:
    """The operator, the pair, or the few that are left."""
    names = [step.name for step in graph.program.steps if step.name] if graph.program else [graph.op.name]
    return " then ".join(x.removeprefix("nn.functional.") for x in names) + ", backward" * bool(
        graph.backward
    )


def explanation(expect: Expect, judge: Judge, graph: Graph) -> Explanation:
    job, conditions = expect.job, list[str]()
    assert job.explain is not None
    found, mismatch, culprit = Judgement(), Mismatch(job.explain.symptom, job.explain.message), None
    if job.errand.purpose is Purpose.SHRINK:
        shrinker = Shrinker(judge, graph, mismatch.symptom, lambda: expect.announce(graph.name))
        with expect.device.lock:
            if not shrinker.fails(graph):
                return Explanation(graph.name, str(graph), mismatch.message, (_NOT_ALONE,))
            conditions = shrinker.shrink()
        graph, found, mismatch = shrinker.graph, shrinker.found, shrinker.mismatch
        culprit = _culprit(graph)
    return _written(expect, judge, graph, found, mismatch, conditions, culprit)


def in_company(expect: Expect, judge: Judge, graph: Graph, alone: Judgement) -> Explanation | None:
    """For a call that is wrong only in a pack. No other worker has that pack, so it is explained at once."""
    if not (joined := graph.joined(alone.company)):
        return None
    with expect.device.lock:
        found = judge.alone(joined := replace(joined, name=PACKED + graph.name))
    same = [x for x in found.mismatches if kind_of(x.symptom) is kind_of(alone.in_company[0].symptom)]
    conditions = ["only in one graph with other calls"]
    return _written(expect, judge, joined, found, same[0], conditions, None) if same else None


def _written(
    expect: Expect,
    judge: Judge,
    graph: Graph,
    found: Judgement,
    mismatch: Mismatch,
    conditions: list[str],
    culprit: str | None,
) -> Explanation:
    assert judge.frontend is not None
    message = encodable(mismatch.message)
    heading = [f"{expect.job.id}:{graph.name}", message, *conditions]
    with expect.device.lock:
        body = scripts.body(judge, graph, found, mismatch)
    imports = list(dict.fromkeys(filter(None, (*gate.imported, judge.frontend.module))))
    text = body and assembled(heading, expect.device, expect.claims, imports, body)
    return Explanation(graph.name, str(graph), message, tuple(conditions), culprit, text)
