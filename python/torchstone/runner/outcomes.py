"""Decides a case's outcome from what its worker found. It runs in the supervisor, not beside the backend."""

from collections.abc import Sequence
from typing import Protocol

import msgspec

from torchstone.core.errors import encodable
from torchstone.core.results import Failure, Record
from torchstone.core.vocabulary import OracleKind, Outcome, Symptom
from torchstone.judge.findings import Findings, Job
from torchstone.profile.model import Tolerance
from torchstone.profile.waivers import Waivers


class Case(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def op_name(self) -> str | None: ...
    @property
    def dtype_name(self) -> str | None: ...
    def record(self, outcome: Outcome, reason: str | None = None) -> Record: ...


def _as_text(failure: Failure) -> Failure:
    return msgspec.structs.replace(failure, message=encodable(failure.message))


def _tolerated(
    case: Case, failures: list[Failure], tolerances: Sequence[Tolerance]
) -> tuple[list[Failure], int | None]:
    """The failures that stand, and the tolerance that admitted others, if one did."""
    if not failures:
        return failures, None
    fitting = [(x.factor, n) for n, x in enumerate(tolerances) if x.covers(case.op_name, case.dtype_name)]
    factor, number = max(fitting, default=(0, None))
    standing = [failure for failure in failures if failure.excess is None or failure.excess > factor]
    return (standing, number) if fitting and len(standing) < len(failures) else (failures, None)


def conclude(
    case: Case, job: Job, result: Findings | Failure, waivers: Waivers | None, tolerances: Sequence[Tolerance]
) -> Record:
    if isinstance(result, Failure):
        record = case.record(Outcome.TIMEOUT if result.symptom is Symptom.TIMEOUT else Outcome.CRASHED)
        record.failures = [result]
        return record

    failures = list(map(_as_text, result.failures))
    record = case.record(Outcome.PASSED)
    if waivers:
        failures, record.tolerance = _tolerated(case, failures, tolerances)
        whole = job.only is None and not result.unclaimed and not result.cut_short
        failures, record.waived = waivers.apply(case.id, result.ran, failures, whole=whole)
    if result.device_lost and not failures and not record.waived:
        failures.append(Failure("", Symptom.RAISED, "the device stopped working during this case"))
    record.failures, record.checks = failures, result.checks
    record.oracle = max(result.oracles, key=list(OracleKind).index, default=None)
    record.unclaimed, record.unverified = result.unclaimed, result.unverified
    record.fallbacks, record.ulp = sorted(result.fallbacks), result.ulp
    record.left_changed, record.explored = sorted(result.left_changed), result.explored

    record.kernel_calls, record.cut_down = result.kernel_calls, result.cut_down
    record.overrides = result.overrides
    if failures:
        record.missing = sorted(result.missing)
        record.outcome = Outcome.FAILED
    elif record.waived:
        record.outcome = Outcome.WAIVED
    elif not result.checks and result.unclaimed and not result.unverified:
        record.outcome, record.reason = Outcome.UNCLAIMED, min(result.unclaimed)
    elif not result.checks:
        record.outcome = Outcome.UNVERIFIED
        record.reason = min(result.unverified, default="no subcase applies")
    return record
