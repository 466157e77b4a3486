"""Compiles many independent graphs as one, and splits it where it fails."""

import re
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from torchstone.judge.inspection import SuiteError
from torchstone.support.compile.graph import Graph
from torchstone.support.compile.graph_runs import member
from torchstone.support.compile.judging import Judge, Judgement, raised

#: The statements in one pack. With dynamic shapes it is smaller, since one guard recompiles all of it.
_STATIC, _DYNAMIC = 36, 12
OVERLOAD = re.compile(r"\baten(?:::|\.)(\w+)(?:\.(?!default\b)(\w+))?")


def packs(graphs: Sequence[Graph]) -> Iterator[list[Graph]]:
    """An invalid call is in none. The graphs of a pack are compiled in the same way."""
    kinds = defaultdict(list)
    for graph in graphs:
        if not graph.is_invalid:
            kinds[graph.dynamic, bool(graph.backward)].append(graph)
    for (dynamic, _), alike in kinds.items():
        pack, size = list[Graph](), 0
        for graph in alike:
            pack.append(graph)
            size += len(graph.program.steps) if graph.program else 1
            if size >= (_DYNAMIC if dynamic else _STATIC) or graph is alike[-1]:
                yield pack
                pack, size = [], 0


def judge_pack(judge: Judge, pack: Sequence[Graph], beat: Callable[[], None]) -> dict[Graph, Judgement]:
    """A graph that fails there is judged again by itself. `beat` is called before each compilation."""
    beat()
    if len(pack) == 1:
        return {pack[0]: judge.blamed(pack[0])}
    try:
        found = dict(zip(pack, judge.together(pack), strict=True))
    except SuiteError:
        raise
    except BaseException as error:
        whole, parts = raised(error), _parts(pack, error)
        found = {graph: x for part in parts for graph, x in judge_pack(judge, part, beat).items()}
        if not any(x.mismatches or x.unverified or x.in_company for x in found.values()):
            _note_company(judge, parts[0][0], pack, found[parts[0][0]], whole, beat)
        return found
    for graph in [graph for graph in pack if found[graph].mismatches]:
        beat()
        packed, found[graph] = found[graph], judge.blamed(graph)
        if not (found[graph].mismatches or found[graph].unverified):
            _note_company(judge, graph, pack, found[graph], packed, beat)
    return found


def _note_company(
    judge: Judge,
    graph: Graph,
    pack: Sequence[Graph],
    alone: Judgement,
    packed: Judgement,
    beat: Callable[[], None],
) -> None:
    """For a graph that is right by itself. Halving finds the others that its failure needs."""

    def among(others: list[Graph]) -> list[Graph]:
        beat()
        return [x for x in pack if x is graph or x in others]

    others = [x for x in pack if x is not graph]
    while len(others) > 1:
        halves = others[: len(others) // 2], others[len(others) // 2 :]
        if not (half := next((x for x in halves if judge.fails_among(graph, among(x))), None)):
            break
        others = half
    alone.unverified = judge.pack_excuse(graph, among(others))
    if not alone.unverified:
        named = "; ".join(others[0].body)[:200] if len(others) == 1 else f"{len(others)} other calls"
        alone.in_company = [x.at(f"only in one graph with {named}: ") for x in packed.mismatches]
        alone.company = others


def _parts(pack: Sequence[Graph], error: BaseException) -> list[Sequence[Graph]]:
    """The graphs that the error names, by a line or an operator, and the rest; or else two halves."""
    text = "".join(traceback.format_exception(error))
    named = [graph for n, graph in enumerate(pack) if re.search(rf"\bin {member(n)}\b", text)]
    if len(named) != 1 and (overload := OVERLOAD.search(str(error))):
        called = rf"\.{overload[1].strip('_').replace('_', '[._]')}\b|\.{overload[1]}\b"
        named = [graph for graph in pack if re.search(called, "\n".join(graph.body))]
    if 0 < len(named) <= len(pack) / 2:
        return [named, [graph for graph in pack if graph not in named]]
    return [pack[: len(pack) // 2], pack[len(pack) // 2 :]]
