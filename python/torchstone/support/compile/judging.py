"""Compiles graphs, judges what they give, and decides whether a failure is the compiler's."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

import torch
from torch._dynamo.exc import TorchDynamoException
from torch._subclasses.fake_tensor import FakeTensorMode

from torchstone.accuracy.expected import Mismatch, Unverifiable
from torchstone.accuracy.sharpness import bluntness
from torchstone.core import ids
from torchstone.core.errors import describe_exception
from torchstone.core.host import NoStockKernelsError, with_stock_kernels
from torchstone.core.vocabulary import Capability, Symptom
from torchstone.device import scratch
from torchstone.device.device import Device
from torchstone.judge.inspection import Inspection, SuiteError
from torchstone.profile.claims import Claims
from torchstone.profile.model import Profile
from torchstone.support.compile import compilers, eager_metadata, handed_back
from torchstone.support.compile.compilers import INDUCTOR
from torchstone.support.compile.frontends import Dynamo, Frontend, NotCompiledError, frontend_of
from torchstone.support.compile.graph import Graph, defined
from torchstone.support.compile.graph_runs import Observation, Pack, tensors_in

#: Documented strides and views are left to the comparison with the eager call.
FROM_EAGER = frozenset({Capability.VIEWS, Capability.MEMORY_FORMAT})
_EAGER_TOO = "the eager kernels fail the same way, so it says nothing of the compiler"
_NOT_TRACED = "PyTorch cannot trace it for any compiler"
_MISTRACED = "PyTorch's tracing gets it wrong before the compiler sees it"
_ONCE = "it failed once in a pack, and not again once PyTorch had forgotten its earlier traces"
_OF_VALUES = (Symptom.VALUE, Symptom.NAN, Symptom.INF, Symptom.FINITE)


@dataclass
class Judgement:
    mismatches: list[Mismatch] = field(default_factory=list)
    checks: int = 0
    unverified: str | None = None
    #: The operators that the compiler handed back to eager.
    fallbacks: set[str] = field(default_factory=set)
    #: For a script: what the call left behind, and assertions on its metadata.
    seen: Observation | None = None
    assertions: list[str] = field(default_factory=list)
    error: BaseException | None = None
    #: What was wrong in a pack, though it is right by itself; and the other graphs that this needs.
    in_company: list[Mismatch] = field(default_factory=list)
    company: Sequence[Graph] = ()

    @property
    def symptoms(self) -> set[Symptom]:
        return {kind_of(x.symptom) for x in self.mismatches}


def kind_of(symptom: Symptom) -> Symptom:
    """Garbage is a wrong number in one run, and NaN in the next."""
    return Symptom.VALUE if symptom in _OF_VALUES else symptom


def raised(error: BaseException) -> Judgement:
    """In the backend's own words, without what differs from run to run."""
    text = describe_exception(getattr(error, "inner_exception", None) or error)
    text = text.replace(str(scratch.assigned.get("\0")), "…")
    return Judgement([Mismatch(Symptom.RAISED, re.sub(r"\b0x[0-9a-f]{6,}", "0x…", text))], error=error)


class Judge:
    def __init__(
        self, device: Device, claims: Claims, frontend: Frontend | None, *, watches: bool = False
    ) -> None:
        """With no `frontend` it judges the eager call. If it `watches`, it notes what falls back."""
        self.device, self.claims, self.frontend, self._watches = device, claims, frontend, watches

    @classmethod
    def of(cls, device: Device, claims: Claims, *, watches: bool = False) -> "Judge":
        profile = claims.profile
        watches = watches and profile.is_hosted_compiler(device.torch.type)
        return cls(device, claims, frontend_of(profile), watches=watches)

    def hardware_reason(self, graph: Graph) -> str | None:
        if not isinstance(self.frontend, Dynamo):
            return None
        return compilers.hardware_reason(self.frontend.backend, self.device.torch, graph.all_dtypes)

    def together(self, graphs: Sequence[Graph]) -> list[Judgement]:
        """It raises what the compiler raises."""
        pack = Pack(self.device, graphs, self.frontend)
        with pack.isolated():
            self.device.seed(ids.seed(graphs[0].op, graphs[0].name))
            observed = pack.run(scribbles=Capability.INPLACE not in self.claims.disclaimed)
            kernels = handed_back.kernels_of(pack.repeater()) if self._watches else set()
        found = [self._inspect(graph, seen) for graph, seen in zip(graphs, observed, strict=True)]
        if kernels:
            self._share_out(kernels, graphs, found)
        return found

    def alone(self, graph: Graph) -> Judgement:
        if self.frontend:  # what PyTorch remembers of earlier traces can change this one
            FakeTensorMode.cache_clear()
        try:
            return self.together([graph])[0]
        except SuiteError:
            raise
        except BaseException as error:  # a compiler that exits has failed like any other
            is_refusal = graph.is_invalid and isinstance(error, Exception)
            return Judgement(checks=1) if is_refusal and not _is_setup(error) else raised(error)

    def blamed(self, graph: Graph) -> Judgement:
        """`alone`, less the failures that are not the compiler's."""
        if unable := self.hardware_reason(graph):
            return Judgement(unverified=unable)
        found = self.alone(graph)
        if not found.mismatches or _is_setup(found.error):
            return found
        for reason, symptoms in self._excuses(graph):
            own = [x for x in found.mismatches if kind_of(x.symptom) not in symptoms]
            if not own:
                return Judgement(unverified=reason)
            found = replace(found, mismatches=own)
        return found

    def fails_among(self, graph: Graph, graphs: Sequence[Graph]) -> bool:
        """Whether the graph is wrong in this pack, or the pack raises, with no earlier trace remembered."""
        FakeTensorMode.cache_clear()
        try:
            return bool(self.together(graphs)[graphs.index(graph)].mismatches)
        except SuiteError:
            raise
        except Exception:
            return True

    def pack_excuse(self, graph: Graph, graphs: Sequence[Graph]) -> str | None:
        """Why a failure that needs this pack is not the compiler's."""
        assert self.frontend is not None
        if not self.fails_among(graph, graphs):
            return _ONCE
        control = Judge(self.device, self.claims, self.frontend.control)
        is_excused = not self._is_pytorchs and _traces_anything(self.frontend.control)
        return _MISTRACED if is_excused and control.fails_among(graph, graphs) else None

    @property
    def _is_pytorchs(self) -> bool:
        """With Inductor on the CPU, all of it is PyTorch's, and so is all the blame."""
        return self.frontend == Dynamo(INDUCTOR) and self.device.is_cpu

    def _excuses(self, graph: Graph) -> Iterator[tuple[str, set[Symptom]]]:
        assert self.frontend is not None
        yield _EAGER_TOO, Judge(self.device, self.claims, None).alone(graph).symptoms
        try:
            symptoms = with_stock_kernels(_on_the_host, graph, self.frontend.control)
        except NoStockKernelsError:
            symptoms = set()
        yield _NOT_TRACED, symptoms & {Symptom.RAISED}
        if (
            isinstance(self.frontend, Dynamo)
            and not self.device.is_cpu
            and _traces_anything(self.frontend.control)
        ):
            error = Judge(self.device, self.claims, self.frontend.control).alone(graph).error
            yield _NOT_TRACED, {Symptom.RAISED} if isinstance(error, TorchDynamoException) else set()
        if not self._is_pytorchs:
            yield _MISTRACED, symptoms

    def _inspect(self, graph: Graph, seen: Observation) -> Judgement:
        if graph.is_invalid:
            self.device.read_back(seen.run.result)
            return Judgement(
                [Mismatch(Symptom.NOT_RAISED, "the call is invalid, but it returned")], seen=seen
            )
        reference, inspection = graph.reference, Inspection(self.device, seen.run, FROM_EAGER)
        found = Judgement(inspection.mismatches(reference), inspection.checks, seen=seen)
        is_right = not found.mismatches and not graph.program
        if isinstance(reference.result, Unverifiable):
            found.unverified = reference.result.reason
        elif is_right and (blunt := bluntness(reference, inspection.satisfied, graph.op.traits.random)):
            found.unverified, found.checks = blunt.why.value, found.checks - blunt.results
        if self.frontend and (eager := self._eagerly(graph)):
            found.checks += 1
            for difference in eager_metadata.differences(graph, seen, eager, self.claims.disclaimed):
                found.mismatches.append(difference.mismatch)
                found.assertions.append(difference.assertion)
        return found

    def _eagerly(self, graph: Graph) -> Observation | None:
        """None on a device that has only the compiler's kernel for it."""
        try:
            return Pack(self.device, [graph]).run()[0]
        except Exception:
            return None

    def _share_out(self, kernels: set[str], graphs: Sequence[Graph], found: list[Judgement]) -> None:
        """Each graph gets those that it reaches eagerly. Any others go to the first that has some."""
        for graph, judgement in zip(graphs, found, strict=True):
            with suppress(Exception):
                eager = Pack(self.device, [graph]).repeater()
                reached = handed_back.kernels_of(eager, nested=True) if len(graphs) > 1 else kernels
                judgement.fallbacks = kernels & reached
        if left := kernels.difference(*(x.fallbacks for x in found)):
            next((x for x in found if x.fallbacks), found[0]).fallbacks.update(left)
        for judgement in found:
            if judgement.fallbacks and self.claims.profile.cpu_fallback == "forbid":
                message = f"handed back to eager: {', '.join(sorted(judgement.fallbacks))}"
                judgement.mismatches.append(Mismatch(Symptom.CPU_FALLBACK, message))


def _is_setup(error: BaseException | None) -> bool:
    return isinstance(error, NotCompiledError)


@cache
def _traces_anything(control: Frontend) -> bool:
    """If not, the process is at fault, and would excuse every failure."""
    try:
        with compilers.isolated():
            function = defined("def f(x):\n    return [x + 1]", "f", torch.device("cpu"))
            return bool(control.compile(function, dynamic=False)(torch.ones(()))[0] == 2)
    except Exception:
        return False


def _on_the_host(graph: Graph, control: Frontend) -> set[Symptom]:
    """How it fails on PyTorch's CPU, traced and not compiled. Compilers take strides from fake tensors."""
    if not _traces_anything(control):
        return set()
    host = Device("cpu")
    found = Judge(host, Claims(Profile()), control).alone(graph)
    with suppress(Exception):
        run = host.prepare(graph.call)
        with FakeTensorMode(allow_non_fake_inputs=True) as mode:
            names = {name: mode.from_tensor(run.operands[x].tensor) for name, x in graph.inputs.items()}
            exec("\n".join(graph.outside), {"torch": torch}, names)
            names |= {name: pair[1] for name, pair in graph.numbers.items()}
            fake = defined(graph.source("function"), "function", host.torch)(**names)
        for pair in zip(tensors_in(fake), tensors_in(Pack(host, [graph]).run()[0].forward), strict=True):
            found.mismatches += [x.mismatch for x in eager_metadata.strides("", *pair)]
    return found.symptoms
