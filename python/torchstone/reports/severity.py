"""How bad a failure is, and whether a failing case is wrong or only lacks a kernel."""

import math
import re
from collections import Counter
from difflib import SequenceMatcher
from enum import IntEnum, StrEnum, auto

from torchstone.core import absence
from torchstone.core.results import Failure, Record, Results
from torchstone.core.vocabulary import Symptom
from torchstone.profile.model import MOST_FACTOR


class Severity(IntEnum):
    """Worst first. An exception announces itself, so it follows all that goes wrong in silence."""

    CRASH = auto()
    CORRUPTION = auto()
    NAN = auto()
    GROSS_ERROR = auto()
    SMALL_ERROR = auto()
    STRIDES = auto()
    BEHAVIOUR = auto()
    EXCEPTION = auto()
    REFUSAL = auto()
    NOT_THE_BACKEND = auto()
    MISSING = auto()


_SYMPTOMS = {
    Severity.CRASH: (Symptom.CRASHED, Symptom.TIMEOUT),
    Severity.CORRUPTION: (Symptom.TAMPERING, Symptom.OUTSIDE_VIEW, Symptom.INPUT_CHANGED),
    Severity.NAN: (Symptom.NAN, Symptom.INF, Symptom.FINITE),
    Severity.GROSS_ERROR: (
        *(Symptom.VALUE, Symptom.PROPERTY, Symptom.SHAPE, Symptom.DTYPE),
        *(Symptom.STRUCTURE, Symptom.DEVICE, Symptom.ALIASING),
    ),
    Severity.SMALL_ERROR: (Symptom.ZERO_SIGN,),
    Severity.STRIDES: (Symptom.STRIDES,),
    Severity.BEHAVIOUR: (Symptom.PROCESS_STATE, Symptom.NOT_RAISED, Symptom.CPU_FALLBACK),
    Severity.EXCEPTION: (Symptom.RAISED,),
    Severity.NOT_THE_BACKEND: (Symptom.SUITE_ERROR, Symptom.STALE_WAIVER),
}
_SEVERITIES = {symptom: level for level, symptoms in _SYMPTOMS.items() for symptom in symptoms}
#: Errors past this are equally bad.
_MOST_ERROR = 1e4


class Fault(StrEnum):
    """Why a case fails, by its worst failure."""

    WRONG = "wrong"
    #: In `torchstone check`, the kernel refused calls that it must take, and gave no wrong answer.
    REFUSED = "refused"
    #: A stale waiver, or an error in Torchstone.
    OTHER = "other"
    MISSING = "missing"


def _error(failure: Failure) -> float:
    """As a multiple of the bound, or else in ULP; infinite where neither measures it, as for integers."""
    extent = failure.extent
    return failure.excess or (extent.excess or extent.ulp if extent else None) or math.inf


def of_failure(failure: Failure) -> Severity:
    if failure.refusal:
        return Severity.REFUSAL
    if absence.is_absent(failure):
        return Severity.MISSING
    if failure.symptom in (Symptom.VALUE, Symptom.PROPERTY) and _error(failure) <= MOST_FACTOR:
        return Severity.SMALL_ERROR
    return _SEVERITIES[failure.symptom]


def rank(failure: Failure) -> tuple[bool, bool, Severity]:
    """A key that sorts the worst first. An operand that could not be placed hides no failure on others."""
    level = of_failure(failure)
    return level is Severity.MISSING, failure.unplaced, level


def worst(record: Record) -> Failure | None:
    return min(record.failures, key=rank, default=None)


def of_record(record: Record) -> Severity:
    return of_failure(failure) if (failure := worst(record)) else Severity.GROSS_ERROR


def digits_lost(record: Record) -> int:
    """Orders gross errors, by the powers of ten by which the greatest exceeds its bound."""
    if of_record(record) is not Severity.GROSS_ERROR:
        return 0
    errors = (_error(x) for x in record.failures if of_failure(x) is Severity.GROSS_ERROR)
    return int(math.log10(max(1, min(max(errors, default=1), _MOST_ERROR))))


def explained(record: Record) -> Failure | None:
    """The failure that was shrunk: of those of the explanation's subcase, the one that reads most like it."""
    if not (found := record.explanation):
        return None
    own = sorted((x for x in record.failures if x.subcase == found.subcase), key=rank)
    if len(own) < 2:
        return next(iter(own), None)
    return max(own, key=lambda x: SequenceMatcher(None, _words(found.message), _words(x.message)).ratio())


def _words(message: str) -> list[str]:
    """Without the numbers, and the operands, that shrinking changes."""
    return re.findall("[A-Za-z]+", message[:400].partition(";")[0])


def explains_worst(record: Record) -> bool:
    """In results of the first release, the explanation is of the first failure, however mild."""
    failure, top = explained(record), worst(record)
    return not failure or not top or rank(failure) == rank(top)


def fault(record: Record) -> Fault | None:
    """None if the case does not fail."""
    if not record.outcome.fails_run:
        return None
    if record.failures and all(failure.refusal for failure in record.failures):
        return Fault.REFUSED
    if absence.is_only_missing(record):
        return Fault.MISSING
    return Fault.OTHER if of_record(record) is Severity.NOT_THE_BACKEND else Fault.WRONG


def faults(results: Results) -> dict[Fault, int]:
    found = Counter(fault(record) for record in results.cases)
    return {kind: found[kind] for kind in Fault}
