"""Lists every case, and selects among them before anything is collected."""

import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import torch

from torchstone.catalogue.operator import Operator
from torchstone.core import dtypes, ids
from torchstone.core.discovery import SUITES
from torchstone.core.errors import UsageError, unknown
from torchstone.core.results import COMBINATIONS, COMPILE, CONTROLS, EXTRA, PROGRAMS, Record, Selection
from torchstone.core.vocabulary import Capability, Level, Outcome
from torchstone.judge.scope import Scope
from torchstone.models import recordings
from torchstone.models.replay.model_cases import cases_of, slices_of
from torchstone.operators.families import catalogue
from torchstone.profile.claims import Claims
from torchstone.profile.model import Profile
from torchstone.runner.op_filter import OpFilter
from torchstone.runner.protocol import is_gpu

_WITH_LONG_BATCHES = ("sizes", "many-rows", "long", "large", COMBINATIONS)


@dataclass(frozen=True, eq=False)
class Test:
    suite: str
    axis: str
    path: Path
    function: Callable[..., None]
    scope: Scope


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    test: Test
    op: Operator | None = None
    dtype: torch.dtype | None = None
    subject: str | None = None
    #: At this level it has only these subcases.
    only: tuple[str, ...] | None = None
    #: No other case may run beside it, since it takes much memory, may fault the device, or would crawl.
    alone: bool = False
    #: It runs at every level, whatever its test says.
    is_smoke: bool = False

    @property
    def level(self) -> Level:
        return Level.SMOKE if self.is_smoke or self.dtype in self.test.scope.smoke else self.test.scope.level

    @property
    def op_name(self) -> str | None:
        return self.op.full_name if self.op else None

    @property
    def dtype_name(self) -> str | None:
        return dtypes.name_of(self.dtype) if self.dtype else None

    def unclaimed_reason(self, claims: Claims) -> str | None:
        """Why the profile leaves this case out, if it does."""
        return claims.unclaimed_reason(
            operator=self.op_name,
            using=[self.dtype] if self.dtype else [],
            needs=self.test.scope.needs,
        )

    def record(self, outcome: Outcome, reason: str | None = None) -> Record:
        op, dtype = self.op.name if self.op else None, self.dtype_name
        return Record(self.id, self.test.suite, op, dtype, outcome, oracle=None, checks=0, reason=reason)


@cache
def tests() -> dict[tuple[str, str], Test]:
    """Every test, by suite and axis."""
    found: dict[tuple[str, str], Test] = {}
    for path in sorted(SUITES.rglob("test_*.py")):
        suite = CONTROLS if path.parent == SUITES else path.relative_to(SUITES).parts[0]
        spec = importlib.util.spec_from_file_location(f"torchstone.suites.{suite}.{path.stem}", path)
        assert spec is not None
        assert spec.loader is not None
        # torch.compile imports a function's module by its name.
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        for name, function in vars(module).items():
            if name.startswith("test_"):
                test = Test(
                    suite, name.removeprefix("test_").replace("_", "-"), path, function, function.scope
                )
                if found.setdefault((suite, test.axis), test) is not test:
                    raise ValueError(f"the suite {suite} has two tests named {name}")
    return found


def controls() -> list[Case]:
    return [Case(f"{CONTROLS}/{test.axis}", test) for test in tests().values() if test.suite == CONTROLS]


@cache
def all_cases(backend: str) -> list[Case]:
    """The whole catalogue for a device."""
    return _cases(backend, list(tests().values()), None) + _model_cases(
        recordings.shipped_names(), sliced=False
    )


def _model_cases(sources: Sequence[str], *, sliced: bool) -> list[Case]:
    (test,) = (test for test in tests().values() if test.scope.of_models)
    cases: dict[str, Case] = {}
    for source in dict.fromkeys(sources):
        for found in cases_of(source).values():
            if found.id in cases:
                raise UsageError(f"{cases[found.id].subject} and {source} both have the name {found.model}")
            only = tuple(f"{x}*" for x in slices_of(source).get(found.id, ())) if sliced else None
            if only != ():
                alone = not sliced and found.is_large
                cases[found.id] = Case(found.id, test, found.op, found.dtype, source, only, alone)
    return list(cases.values())


def _cases(backend: str, listed: Sequence[Test], wanted: OpFilter | None) -> list[Case]:
    """Each operator's cases lie together, and the others follow, the slowest first."""
    device_type = backend.partition(":")[0]
    listed = [test for test in listed if test.suite != CONTROLS and test.scope.exists_on(device_type)]
    cases: list[Case] = []
    for op in catalogue().values():
        if (wanted is None or op in wanted.operators) and not op.exclusion_reason(device_type):
            supported, differentiable = op.dtypes(device_type), op.backward_dtypes(device_type)
            for test in listed:
                cases += _cases_of(test, op, differentiable if test.suite == "gradients" else supported)
    if wanted is None:
        return cases + _without_operator(listed)
    return cases + [x for x in _without_operator(listed if wanted.cases else ()) if x.id in wanted.cases]


def _without_operator(listed: Sequence[Test]) -> list[Case]:
    cases: list[Case] = []
    for test in sorted(listed, key=lambda test: -test.scope.timeout_factor):
        if test.scope.subjects:
            cases += [
                Case(f"{test.suite}/{name}/{dtypes.name_of(dtype)}/{test.axis}", test, None, dtype, name)
                for name in test.scope.subjects()
                for dtype in test.scope.dtypes
            ]
        elif test.scope.applies is None and not test.scope.of_models:
            cases.append(Case(f"{test.suite}/{test.axis}", test))
    return cases


def _cases_of(test: Test, op: Operator, supported: Sequence[torch.dtype]) -> Iterator[Case]:
    scope = test.scope
    if scope.applies is None:
        return
    kept = (x for x in supported if not op.leaves_out(test.axis, x) and not op.leaves_out(test.suite, x))
    chosen = [dtype for dtype in kept if scope.applies(op, dtype)]
    if scope.prefer is not None:
        chosen = [dtype for dtype in scope.prefer if dtype in chosen][:1]
    for dtype in chosen:
        yield Case(f"{test.suite}/{op.full_name}/{dtypes.name_of(dtype)}/{test.axis}", test, op, dtype)


def select(backend: str, selection: Selection, profile: Profile | None = None) -> list[Case]:
    """Options of different kinds must all hold; of those of one kind, any."""
    profile = profile or Profile()
    if profile.compiler_only and not profile.is_hosted_compiler(backend):
        raise UsageError(f"a profile with compiler_only is for the backend cpu, and not for {backend}")
    suites = {test.suite for test in tests().values()} - {CONTROLS} | {EXTRA}
    for name in selection.suites:
        if name not in suites:
            raise unknown("suite", name, suites)
    wanted = OpFilter(selection.ops) if selection.ops else None
    types = set(map(dtypes.parse, selection.dtypes))
    patterns = case_patterns(selection)
    named = {pattern.case.partition("/")[0] for pattern in patterns}
    # These are explored at any level.
    programs = [PROGRAMS] if profile.compiler_only or COMPILE in (*selection.suites, *named) else []
    explored = [COMBINATIONS, *programs] if selection.explore else []
    # For a compiler with no device, one call of each operator is what `smoke` means.
    smoke = tests()[COMPILE, "call"] if profile.is_hosted_compiler(backend) else None
    listed = [
        test
        for test in tests().values()
        if (
            selection.level.includes(test.scope.level)
            or test.scope.smoke
            or test is smoke
            or test.axis in explored
        )
        and (not profile.compiler_only or test.suite == COMPILE)
        and (not selection.suites or test.suite in selection.suites)
        and (not selection.hardware or test.scope.hardware.intersection(selection.hardware))
        and (not patterns or test.suite in named or any("*" in name for name in named))
    ]
    cases = [] if selection.models else _cases(backend, listed, wanted)
    if selection.models and selection.level is Level.SMOKE:
        raise UsageError("--model replays all of a model's calls, so it does not go with --level smoke")
    sources = selection.models or recordings.shipped_names()
    if any(test.scope.of_models for test in listed):
        sliced = not selection.models and selection.level is not Level.FULL
        recorded = wanted.recorded(sources, beneath=bool(selection.models)) if wanted else None
        cases += [x for x in _model_cases(sources, sliced=sliced) if recorded is None or x.id in recorded]
    elif wanted and wanted.needs_models:
        wanted.recorded(sources, beneath=False)  # which refuses a name that no case reaches
    if smoke:
        cases = [replace(case, is_smoke=True) if case.test is smoke else case for case in cases]
    chosen = [
        case
        for case in cases
        if (selection.level.includes(case.level) or case.test.axis in explored)
        and (not case.test.scope.if_batch_invariant or case.op_name in profile.batch_invariant)
        and (not profile.compiler_only or case.op or (case.subject == "own" and profile.compiler))
        and (not types or case.dtype in types)
        and (not patterns or patterns.about(case.id))
    ]
    index, count = selection.shard or (1, 1)
    needs_device = _needs_the_device_alone(backend, profile)
    return [replace(x, alone=True) if needs_device(x) else x for x in chosen[index - 1 :: count]]


def _needs_the_device_alone(backend: str, profile: Profile) -> Callable[[Case], bool]:
    """A GPU's driver can hang if a context faults while others start or fault too.

    And among other processes, each wait for the device takes many times as long.
    """
    texts = (text for waiver in profile.waivers if waiver.fatal for text in waiver.ids)
    fatal, on_gpu = ids.Patterns(x for text in texts for x in ids.parse(text)), is_gpu(backend)

    def needs(case: Case) -> bool:
        if on_gpu and case.op and case.op.traits.serial and case.test.axis in _WITH_LONG_BATCHES:
            return True
        if not profile.fatal_index_checks:
            return False
        return Capability.INDEX_CHECKS in case.test.scope.needs or bool(fatal.about(case.id))

    return needs


def case_patterns(selection: Selection) -> ids.Patterns:
    return ids.Patterns(pattern for text in selection.cases for pattern in ids.parse(text))
