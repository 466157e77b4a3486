"""`torchstone todo`: the kernels and dtypes that a run found missing, by what each unlocks."""

import shlex
import textwrap
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from torchstone.cli.case_needs import Need, Step, needs_by_case, ranked
from torchstone.cli.options import import_torch
from torchstone.core import absence
from torchstone.core.errors import Exit, UsageError, printable
from torchstone.core.results import MODELS, Record, Results
from torchstone.core.vocabulary import Level, Outcome
from torchstone.models import recordings
from torchstone.reports import loading, reruns, severity
from torchstone.reports.causes import Cause
from torchstone.reports.fitting import clip
from torchstone.reports.missing_table import without_boilerplate
from torchstone.reports.model_verdicts import is_narrowed, model_of
from torchstone.reports.ordering import dtype_key
from torchstone.reports.severity import Fault
from torchstone.reports.wording import counted, some

#: How many steps get a schema and a command, without and with a model; and how many more get a name.
_MOST_IN_FULL, _MOST_FOR_MODEL, _MOST_NAMED = 8, 20, 20
_WIDTH = 110


@dataclass
class _Cases:
    """Those that the list is about."""

    #: The models' names, or empty for a whole run.
    subject: str
    total: int
    records: dict[str, Record]
    needs: dict[str, set[Need]]
    #: The cases that the run did not replay in full, and of those the ones that it says nothing about.
    estimated: list[str] = field(default_factory=list)
    untried: list[str] = field(default_factory=list)


def main(given: Namespace) -> Exit:
    results = loading.load(given.results)
    if results.contract.kernel:
        raise UsageError(f"{given.results} is a check of one kernel; `todo` takes the results of a run")
    name = recordings.load(given.model).name if given.model is not None else None
    import_torch()
    cases = _of_model(results, given.model, name) if name else _of_run(results)
    for line in _Page(results, cases, given).lines():
        print(printable(line))
    return Exit.CONFORMANT


def _of_run(results: Results) -> _Cases:
    names = sorted({model_of(x) or "" for x in results.cases}) if results.contract.selection.models else []
    needs = needs_by_case(results.cases)
    return _Cases(some(names, 3), len(results.cases), {x.id: x for x in results.cases}, needs)


def _of_model(results: Results, source: str, name: str) -> _Cases:
    from torchstone.cli.model_needs import Estimate
    from torchstone.models.replay.model_cases import cases_of

    selection, estimate = results.contract.selection, Estimate(results)
    is_replayed = (selection.models or selection.level is Level.FULL) and not any(
        ":" in pattern for pattern in selection.cases
    )
    records = {x.id: x for x in results.cases if model_of(x) == name}
    replayed = needs_by_case(results.cases)
    found = _Cases(name, len(cases_of(source)), records, {})
    for case in cases_of(source).values():
        needs = replayed.get(case.id, set())
        if not is_replayed or case.id not in records:
            needs |= estimate.needs(case)
            found.estimated.append(case.id)
            if not needs and not estimate.was_tried(case):
                found.untried.append(case.id)
        if needs:
            found.needs[case.id] = needs
    return found


class _Page:
    def __init__(self, results: Results, cases: _Cases, given: Namespace) -> None:
        self._results, self._cases, self._given = results, cases, given
        self._options = ["--profile", given.profile] if given.profile else []

    def lines(self) -> Iterator[str]:
        cases = self._cases
        whose = f"{counted(cases.total, 'case')}{f' of {cases.subject}' if cases.subject else ''}"
        if not cases.needs:
            yield f"No kernel or dtype is {'known to be ' if cases.estimated else ''}missing for the {whose}."
        else:
            # A model needs its dtypes, but a backend may leave any out, so they must not decide the order.
            steps = list(ranked(cases.needs, lambda need: bool(cases.subject) or not need.is_dtype))
            yield f"Of the {whose}, {len(cases.needs):,} cannot run for want of a kernel or a dtype."
            yield from self._steps(steps)
            if not cases.subject:
                yield from self._dtypes()
        if notes := list(self._notes()):
            yield from ("", *notes)

    def _steps(self, steps: Sequence[Step]) -> Iterator[str]:
        if not steps:
            return
        most = len(steps) if self._given.all else _MOST_FOR_MODEL if self._cases.subject else _MOST_IN_FULL
        yield "Each step unlocks the cases that lack nothing else once the steps above it are done."
        yield ""
        for number, step in enumerate(steps[:most], 1):
            counts = f"unlocks {len(step.unlocks):,}, needed by {len(step.needed_by):,}"
            yield f"{number}. {clip(str(step.need), 200)}: {counts}"
            yield from (f"   {line}" for line in self._details(step))
        if rest := steps[most:]:
            names = some([f"{clip(str(x.need), 80)} +{len(x.unlocks):,}" for x in rest], _MOST_NAMED)
            yield from ("", *_wrapped(f"Then {names}. --all shows each in full."))

    def _details(self, step: Step) -> Iterator[str]:
        from torchstone.catalogue.aten import overload_named

        need, case = step.need, self._example(step)
        overload = overload_named(need.overload.removeprefix("aten::")) if need.overload else None
        if schema := getattr(overload, "_schema", None):
            yield str(schema)
        if refusal := self._refusal(need, case):
            yield f"raised: {clip(refusal, 200)}"
        later = "" if step.unlocks else ", once all that it needs is there"
        yield f"test{later}: {self._command(case)}"

    def _example(self, step: Step) -> str:
        """The plainest case that it unlocks."""
        packet = step.need.overload.removeprefix("aten::").partition(".")[0].strip("_")

        def plainness(case: str) -> tuple[object, ...]:
            suite, op, dtype, axis, *_ = *case.split("/"), "", "", ""
            record = self._cases.records.get(case)
            is_wrong = bool(record and record.failures and not absence.is_only_missing(record))
            is_other = op.removeprefix("nn.functional.").partition(".")[0] != packet
            needs = len(self._cases.needs[case])
            return (
                is_wrong,
                suite != "ops",
                is_other,
                axis != "typical",
                needs,
                dtype_key(dtype),
                len(case),
                case,
            )

        return min(step.unlocks or step.needed_by, key=plainness)

    def _refusal(self, need: Need, case: str) -> str | None:
        """The words of a kernel that is registered and refuses, which a schema would not explain."""
        record = self._cases.records.get(case)
        if not record or not need.overload or self._cases.needs[case] != {need}:
            return None
        said = [x.own_message for x in record.failures if absence.is_absent(x)]
        if not said or any(absence.is_from_dispatcher(x) or absence.overload_in(x) for x in said):
            return None
        return without_boilerplate(said[0])

    def _command(self, case: str) -> str:
        if self._given.model is None:
            cause = Cause("", [self._cases.records[case]], is_known=False)
            return shlex.join(reruns.rerun(self._results, cause, self._options))
        return shlex.join([*self._replay(self._given.model), "--case", case])

    def _replay(self, model: str) -> list[str]:
        contract = self._results.contract
        imports = [word for module in contract.imports for word in ("--import", module)]
        return [
            "torchstone",
            "run",
            "--backend",
            contract.backend,
            *imports,
            *self._options,
            "--model",
            model,
        ]

    def _dtypes(self) -> Iterator[str]:
        steps = list(ranked(self._cases.needs, lambda need: need.is_dtype))
        if steps:
            yield from ("", "Dtypes that the device cannot hold. Add them, or leave them out of the profile:")
            yield f"  {'dtype':16}{'unlocks':>8}{'needed by':>11}"
            yield from (f"  {x.need.dtype:16}{len(x.unlocks):8,}{len(x.needed_by):11,}" for x in steps)

    def _notes(self) -> Iterator[str]:
        cases, records = self._cases, self._cases.records.values()
        if wrong := [x.id for x in records if severity.fault(x) is Fault.WRONG]:
            report = shlex.join(["torchstone", "report", reruns.argument(self._given.results)])
            yield f"Wrong, which no new kernel mends: {counted(len(wrong), 'case')}. See: {report}"
        if unclaimed := [x.id for x in records if x.outcome is Outcome.UNCLAIMED]:
            which = f" ({_operators(unclaimed)})" if cases.subject else ""
            yield from _wrapped(
                f"Not tried, since the profile does not claim them: {counted(len(unclaimed), 'case')}"
                f"{which}. A run that claims them shows what they lack."
            )
        if any(map(absence.missing_kernels, self._results.cases)) and not any(
            x.missing for x in self._results.cases
        ):
            yield "These results name only the first kernel that each call lacked. More may show after those."
        if cases.untried:
            yield from _wrapped(f"The run says nothing about {_operators(cases.untried)}.")
        if cases.estimated:
            number = counted(len(cases.estimated), "case")
            yield f"An estimate: the run did not replay {number} in full. This does:"
            yield f"  {shlex.join(self._replay(self._given.model))}"
        elif self._results.not_run or (
            cases.subject and not self._given.model and is_narrowed(self._results)
        ):
            yield "The run left out some cases, which may need more."


def _operators(cases: Sequence[str]) -> str:
    return some([" in ".join(x.removeprefix(f"{MODELS}/").split("/")[:2]) for x in cases])


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
