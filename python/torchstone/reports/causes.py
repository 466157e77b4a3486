"""Groups failing cases by their cause, so that one bug is one entry."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torchstone.core.kernel import KERNEL
from torchstone.core.results import COMPILE, FOREIGN_SUITES, Record, Results
from torchstone.core.used_by_models import MODEL_OPERATORS
from torchstone.core.vocabulary import Symptom
from torchstone.profile import marks, reader
from torchstone.profile.model import Profile
from torchstone.profile.waivers import Waivers
from torchstone.reports import missing_table, severity
from torchstone.reports.severity import Fault, Severity

_MOST_CONDITIONS = 3
_UNPLACED = "the operand could not be placed"


@dataclass(frozen=True)
class Cause:
    title: str
    #: Of those with the worst failure, the one that shows it most plainly comes first.
    records: list[Record]
    #: Its cases fail only as PyTorch's CPU backend is known to.
    is_known: bool
    #: On CUDA, PyTorch's own tests mark its operators, or the shipped waivers name its failures.
    is_foreseen: bool = False

    @property
    def example(self) -> Record:
        return self.records[0]

    @property
    def is_missing(self) -> bool:
        return severity.of_record(self.example) is Severity.MISSING

    @property
    def operators(self) -> list[str]:
        return sorted({record.op for record in self.records if record.op})

    @property
    def dtypes(self) -> list[str]:
        return sorted({record.dtype for record in self.records if record.dtype})

    @property
    def selection(self) -> list[str]:
        """The options of `run` that show it again."""
        found = self.example.explanation
        cases = (*(found.after if found else ()), self.example.reruns[0])
        options = [word for case_id in cases for word in ("--case", case_id)]
        return [*options, "-n", "1"] if len(cases) > 1 else options

    @property
    def other_conditions(self) -> list[str]:
        """What the other cases most often depend on, if that is not what the example does."""
        if self.title == _UNPLACED:
            texts = [worst.message for record in self.records if (worst := severity.worst(record))]
            messages = Counter(text for text in texts if text != texts[0])
            return [text for text, _ in messages.most_common(_MOST_CONDITIONS)]
        found = Counter(
            "; ".join(record.explanation.conditions) for record in self.records if record.explanation
        )
        own = self.example.explanation and "; ".join(self.example.explanation.conditions)
        kinds: dict[str, str] = {}
        for text in ("", own or "", *(text for text, _ in found.most_common())):
            kinds.setdefault(re.sub(r"[\d,.]+", "", text), text)
        return [text for text in kinds.values() if text and text != own][:_MOST_CONDITIONS]


def _kernel(record: Record) -> str | None:
    """`aten::add_.Tensor` and `aten::add.out` are most likely one kernel."""
    name = record.explanation and severity.explains_worst(record) and record.explanation.kernel
    return re.sub(r"(?<!_)_$", "", name.partition(".")[0]) if name else None


def _culprits(record: Record) -> list[str]:
    """The operators, or the cases that have none, without which this case passes."""
    after = record.explanation.after if record.explanation else ()
    return sorted({parts[1] if len(parts := case.split("/")) > 2 else case for case in after})


def missing_title(record: Record) -> str:
    return f"missing: {', '.join(missing_table.names(record)[:1]) or record.op or record.id}"


def _title(record: Record, kernels: dict[str | None, str]) -> str:
    if not (failure := severity.worst(record)):
        return record.id
    if severity.of_failure(failure) is Severity.MISSING:
        return missing_title(record)
    if failure.unplaced:
        return _UNPLACED
    if culprits := _culprits(record):
        return f"{culprits[0] if len(culprits) == 1 else 'a series of cases'} breaks later cases"
    if record.suite in FOREIGN_SUITES and failure.symptom in (Symptom.VALUE, Symptom.RAISED):
        test = re.sub(rf"_{record.dtype}(_\w+)?$", "", record.id)
        return (
            f"{missing[0]} raises"
            if (missing := re.search(r"aten::\w+", failure.message))
            else f"{test} fails"
        )
    place = _kernel(record) or kernels.get(record.op) or record.op or record.id
    if record.suite == COMPILE and record.op:
        is_named = record.explanation and severity.explains_worst(record) and record.explanation.kernel
        place = f"compiled {is_named or record.op}"
    if failure.refusal:
        return f"{place} refuses calls"
    if failure.symptom is Symptom.RAISED:
        if record.suite != COMPILE and (missing := re.search(r"aten::\w+", failure.message)):
            return f"{missing[0].removesuffix('_')} raises"
        return f"{place} raises"
    if failure.symptom in (Symptom.CRASHED, Symptom.TIMEOUT):
        return f"{place} {'hangs' if failure.symptom is Symptom.TIMEOUT else 'crashes'}"
    return {
        Symptom.NOT_RAISED: f"{record.op or record.id} accepts an invalid call",
        Symptom.CPU_FALLBACK: "operators fall back to the CPU",
        Symptom.PROCESS_STATE: failure.message,
        Symptom.STALE_WAIVER: f"a waiver for {record.op or record.id} is stale",
        Symptom.TAMPERING: "the backend changes Torchstone",
        Symptom.SUITE_ERROR: "Torchstone could not finish",
    }.get(failure.symptom, f"{place} is wrong")


def _plainness(record: Record) -> tuple[object, ...]:
    found = record.explanation
    if not found or not severity.explains_worst(record):
        return severity.of_record(record), True, record.id
    own = (_kernel(record) or "").endswith(f"::{(record.op or '').rpartition('.')[2]}")
    unusual = record.dtype != "float32", not record.id.endswith(("/typical", "/backward"))
    is_derived = record.suite not in ("ops", KERNEL) or record.id.endswith("/backward")
    plain = not found.script, not own, is_derived, len(found.conditions), unusual
    return severity.of_record(record), False, plain, len(found.call), record.id


def _urgency(cause: Cause) -> tuple[object, ...]:
    worst = severity.of_record(cause.example), -max(map(severity.digits_lost, cause.records))
    is_rare = MODEL_OPERATORS.isdisjoint(cause.operators)
    return (
        cause.is_missing,
        cause.is_known,
        cause.is_foreseen,
        worst,
        -len(cause.records),
        is_rare,
        cause.title,
    )


def _foresight(results: Results) -> Callable[[Record], bool]:
    if results.environment.get("device", "").partition(":")[0] != "cuda" or results.contract.kernel:
        return lambda record: False
    shipped = Waivers(reader.shipped("cuda"), results.environment, reader.shipped("cpu"))

    def foresees(record: Record) -> bool:
        if severity.fault(record) is Fault.OTHER or not record.failures:
            return False
        is_marked = record.op and marks.marked(record.id.split("/")[1], record.dtype)
        return bool(is_marked) or all(shipped.expects(record.id, x) for x in record.failures)

    return foresees


def causes(results: Results) -> list[Cause]:
    """The worst come first: the new, then the foreseen, those that the CPU shares, and missing kernels."""
    failing = [record for record in results.cases if record.outcome.fails_run]
    if not failing:
        return []
    known = Waivers(Profile(), results.environment, inherited=reader.shipped("cpu"))
    foresees = _foresight(results)
    # A case whose kernel was not found goes with the one that most often fails its operator.
    wrong = (x for x in failing if severity.fault(x) is not Fault.MISSING and x.suite != COMPILE)
    tally = Counter((record.op, kernel) for record in wrong if record.op and (kernel := _kernel(record)))
    kernels: dict[str | None, str] = {op: kernel for (op, kernel), _ in reversed(tally.most_common())}
    groups = defaultdict(list)
    for record in failing:
        is_known = bool(record.failures) and all(known.expects(record.id, x) for x in record.failures)
        is_intermittent = record.explanation and record.explanation.repeats
        title = _title(record, kernels) + (", intermittently" if is_intermittent else "")
        groups[title, is_known, not is_known and foresees(record)].append(record)
    found = [Cause(title, sorted(group, key=_plainness), *flags) for (title, *flags), group in groups.items()]
    return sorted(found, key=_urgency)


def without_missing(found: Sequence[Cause]) -> list[Cause]:
    """The causes that reports show one by one. Missing kernels have a table instead."""
    return [cause for cause in found if severity.fault(cause.example) is not Fault.MISSING]
