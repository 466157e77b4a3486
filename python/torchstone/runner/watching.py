"""Has a case's first call watched for a fallback to the CPU.

That is a job of its own, after the case is judged, so a backend that does not survive the watcher loses
nothing by it. What could not be watched is counted among the case's unverified subcases.
"""

from collections import defaultdict
from dataclasses import replace

from torchstone.core.absence import NO_KERNEL
from torchstone.core.results import UNWATCHED, Failure
from torchstone.core.vocabulary import Symptom
from torchstone.explain.repeating import LOSSES
from torchstone.judge.errands import Errand, Purpose
from torchstone.judge.findings import Findings
from torchstone.runner.followups import AbandonedError, Steps, ends_worker
from torchstone.runner.tasks import Task

_AXES = ("typical", "backward")
_DID_NOT_RETURN = LOSSES | {Symptom.RAISED}
#: An axis is no longer watched once that has cost a worker for so many operators in a row.
_MOST_FATAL = 4
_FATAL = "the backend does not survive the watcher"


class Watching:
    def __init__(self, *, enabled: bool) -> None:
        self._enabled = enabled
        #: Set once the watcher has been seen to break a later case.
        self.is_harmful = False
        #: By axis, the operators that did not survive it since the last one that did.
        self._fatal = defaultdict[str, set[str | None]](set)

    def watch(self, task: Task, findings: Findings) -> Steps[None]:
        """Adds what it sees to `findings`."""
        job = task.job
        if not (self._enabled and job.op and job.axis in _AXES):
            return
        if NO_KERNEL in findings.unverified and not findings.checks:
            return
        failed = {x.subcase for x in findings.failures if x.symptom in _DID_NOT_RETURN or x.unplaced}
        if not (returned := tuple(name for name in findings.ran if name not in failed)):
            return
        fatal = self._fatal[job.axis]
        if self.is_harmful or job.op in fatal or len(fatal) >= _MOST_FATAL:
            findings.unverified[UNWATCHED + _FATAL] = 1
            return
        errand, wanted = Errand(Purpose.WATCH), Failure("", Symptom.CPU_FALLBACK, "")
        try:
            (done,) = yield replace(
                task, job=replace(job, only=returned, earlier=None, fatal=(), explain=wanted, errand=errand)
            )
        except AbandonedError:
            findings.unverified[UNWATCHED + "the run was given up"] = 1
            return
        seen = done.result
        if not isinstance(seen, Findings) or ends_worker(done) or seen.cut_short:
            fatal.add(job.op)
            findings.unverified[UNWATCHED + _FATAL] = 1
            return
        fatal.clear()
        findings.fallbacks = seen.fallbacks
        findings.unverified |= {key: 1 for key in seen.unverified if key.startswith(UNWATCHED)}
        findings.failures += [x for x in seen.failures if x.symptom is Symptom.CPU_FALLBACK]
