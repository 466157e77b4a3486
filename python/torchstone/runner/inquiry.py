"""Checks the blame for a failing case: whether it fails again, whether by itself, and if not, after what.

Whatever uses the device here does so in workers that judge no case, so it can change no outcome.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import msgspec

from torchstone.core.results import COMPILE, CONTROLS, PACKED, Explanation, Failure, Record
from torchstone.core.vocabulary import Symptom
from torchstone.explain.bisection import look_back, narrow
from torchstone.explain.repeating import LOSSES, REPEAT, REPEATABLE, Rate
from torchstone.judge.errands import Errand, Finding, Purpose
from torchstone.judge.findings import Findings
from torchstone.reports import severity
from torchstone.runner.followups import Apart, Shared, Steps, ends_worker
from torchstone.runner.replays import Replays, Subcase, changed, recurs, tasks_of
from torchstone.runner.tasks import Done, Task

#: An operator that has crashed or hung by itself so many times is believed from then on.
_PROOFS = {Symptom.CRASHED: 3, Symptom.TIMEOUT: 1}
#: In one run: the failures whose case is run again alone, and those whose cause is then searched for.
_MOST_RERUNS, _MOST_SEARCHES = 64, 16
_ROUNDS_ALONE = 3
_LONGEST_HISTORY = 4096
#: So many earlier cases at most are in a script, are named in a report, and are in a command.
_MOST_SCRIPTED, _MOST_NAMED, _MOST_RERUN = 4, 4, 64


@dataclass
class Experience:
    """What the inquiries of one run have learned and spent."""

    proofs: Counter[tuple[str, Symptom]] = field(default_factory=Counter)
    #: The last cases that were found to break a later one.
    culprits: list[Task] = field(default_factory=list)
    reruns: int = 0
    searches: int = 0
    #: False where it would take too long to look for the earlier calls that a failure needs.
    searches_history: bool = True


@dataclass(frozen=True)
class Acquittal:
    """One of Torchstone's instruments caused the failure. `done` is the case's result without it."""

    done: Done
    by_watcher: bool


def worth_checking(record: Record) -> Failure | None:
    """The worst failure that may be an operator's; of equals, one of a call, which can be shrunk."""
    failures = [x for x in record.failures if x.symptom in REPEATABLE | LOSSES and not x.unplaced]
    return min(failures, key=lambda failure: (severity.rank(failure), not failure.call), default=None)


def _explanation(done: Done) -> Explanation | None:
    return done.result.explanation if isinstance(done.result, Findings) else None


def _ran(done: Done) -> list[str]:
    return done.result.ran if isinstance(done.result, Findings) else []


def _trail(done: Done) -> tuple[Finding, ...]:
    return done.result.trail if isinstance(done.result, Findings) else ()


def _is_shrunk(done: Done) -> bool:
    return Finding.FAILS in _trail(done)


def _passed(done: Done) -> frozenset[str]:
    failures = done.result.failures if isinstance(done.result, Findings) else []
    return frozenset(_ran(done)) - {failure.subcase for failure in failures}


def _after(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMED:
        return f"not by itself: only after {len(names):,} others, from {names[0]} to {names[-1]}"
    return f"not by itself: only after {' and '.join(names)}"


class Inquiry:
    def __init__(self, done: Done, failure: Failure, experience: Experience) -> None:
        self._task, self._failure, self._experience = done.task, failure, experience
        watched = (x for x in done.history if not x.job.explain or x.job.errand.purpose is Purpose.WATCH)
        self._history = list(watched)[-_LONGEST_HISTORY:]
        self._replays = Replays(failure)
        self._is_loss = failure.symptom in LOSSES
        self._has_call = bool(done.task.job.op and (failure.call or (self._is_loss and failure.subcase)))
        #: Filling new memory takes time, and makes memory that was only reserved count.
        self._may_be_poisoning = self._is_loss and (
            failure.symptom is Symptom.TIMEOUT or "memory runs out" in failure.message
        )
        self._subcase = changed(done.task, only=(failure.subcase,)) if self._has_call else done.task
        self._passed, self._of_pack = _passed(done), _explanation(done)
        #: How the repeats of the subcase went, and the subcases that come before it.
        self._rate, self._before = Rate(0, 0), list[str]()

    def run(self) -> Steps[Explanation | Acquittal | None]:
        if self._task.job.suite == COMPILE and self._has_call:
            return (yield from self._of_graph())
        found = yield from (self._repeat_loss() if self._is_loss else self._repeat())
        if self._rate.failures or not self._rate.repeats:
            return found
        if self._experience.reruns >= _MOST_RERUNS or not self._experience.searches_history:
            return self._stated("not by itself, or intermittent: did not fail again in a new process")
        self._experience.reruns += 1
        return (yield from self._rerun_case())

    def _of_graph(self) -> Steps[Explanation | None]:
        """Each trial costs a compilation, so there are no repeats, and no search among earlier cases."""
        if self._failure.subcase.startswith(PACKED):
            return self._of_pack
        self._task = replace(changed(self._task, pack=None), pack=None)
        if not self._is_loss:
            (done,) = yield Shared(self._errand(Errand(Purpose.SHRINK)))
            if not ends_worker(done):
                return _explanation(done)
        return (yield from self._script_of_loss(Errand(Purpose.SCRIPT)))

    def _errand(self, errand: Errand) -> Task:
        return changed(self._task, explain=self._failure, earlier=None, errand=errand)

    def _stated(self, *conditions: str) -> Explanation:
        failure = self._failure
        call = failure.call or failure.subcase or "the case"
        return Explanation(failure.subcase, call, failure.message, conditions)

    def _note_repeats(self, done: Done) -> None:
        if (found := _explanation(done)) and found.repeats:
            self._rate, self._before = Rate(*found.repeats), _ran(done)
            self._failure = msgspec.structs.replace(self._failure, call=found.call)

    def _repeat(self) -> Steps[Explanation | None]:
        if not self._has_call:
            (done,) = yield Shared(self._subcase)
            if isinstance(done.result, Findings) and not recurs(self._failure, done):
                self._rate = Rate(0, 1)
            return None
        (done,) = yield Shared(self._errand(Errand(Purpose.SHRINK, self._passed)))
        if not _explanation(done) and ends_worker(done):  # a simpler call, or an instrument, was fatal
            (done,) = yield Shared(self._errand(Errand(Purpose.SCRIPT)))
        if not (yield from self._stands_alone(done)):
            conditions = ("not shrunk: a simpler call failed only after other calls",) * _is_shrunk(done)
            (done,) = yield Apart([self._errand(Errand(Purpose.KEEP, conditions=conditions))])
        self._note_repeats(done)
        return _explanation(done)

    def _stands_alone(self, done: Done) -> Steps[bool]:
        """Whether the explained call also fails without the trials, which may have filled a cache."""
        found, job = _explanation(done), self._task.job
        if not found or found.repeats or not (done.history or _is_shrunk(done)):
            return True
        errand = Errand(Purpose.CONFIRM, trail=_trail(done))
        (again,) = yield Shared(self._errand(errand), subject=(job.op, job.dtype))
        return _explanation(again) is not None

    def _repeat_loss(self) -> Steps[Explanation | None]:
        job, symptom = self._task.job, self._failure.symptom
        key = job.op or job.suite, symptom
        if self._experience.proofs[key] < _PROOFS[symptom]:
            task = self._errand(Errand(Purpose.REPEAT)) if self._has_call else self._subcase
            (done,) = yield Apart([changed(task, instruments=not self._may_be_poisoning)])
            if isinstance(done.result, Findings):
                self._rate = Rate(0, 1)
                self._note_repeats(done)
                return None
            number = done.result.subcase.removeprefix(REPEAT)
            if done.result.subcase.startswith(REPEAT) and number != "1":
                return (yield from self._intermittent(Rate(1, int(number))))
            self._experience.proofs[key] += 1
        return (yield from self._script_of_loss(Errand(Purpose.SCRIPT)))

    def _script_of_loss(self, errand: Errand) -> Steps[Explanation | None]:
        """It is written without the device, so any worker will do."""
        if not self._has_call:
            return None
        (done,) = yield self._errand(errand)
        return _explanation(done)

    def _intermittent(self, rate: Rate, *more: str) -> Steps[Explanation]:
        self._rate, conditions, found = rate, (str(rate), *more), None
        if self._is_loss:
            errand = Errand(Purpose.SCRIPT, conditions=conditions, is_intermittent=True)
            found = yield from self._script_of_loss(errand)
        found = found or self._stated(*conditions)
        return msgspec.structs.replace(found, repeats=(rate.failures, rate.repeats))

    def _rerun_case(self) -> Steps[Explanation | Acquittal | None]:
        """The subcase has passed by itself."""
        rounds = yield Apart([self._task] * _ROUNDS_ALONE)
        first = next((number for number, x in enumerate(rounds) if recurs(self._failure, x)), None)
        if first is None:
            return (yield from self._search_history(rounds[0]))
        if first:
            rate = Rate(sum(recurs(self._failure, x) for x in rounds), len(rounds) + self._rate.repeats)
            return (yield from self._intermittent(rate))
        if self._may_be_poisoning:
            bare = changed(self._task, instruments=False)
            (done,) = yield Apart([bare])
            if not ends_worker(done) and (yield from self._replays.confirm([], self._task, bare)):
                return Acquittal(done, by_watcher=False)
        return (yield from self._search_case())

    def _may_search(self) -> bool:
        self._experience.searches += 1
        return self._experience.searches <= _MOST_SEARCHES

    def _search_case(self) -> Steps[Explanation]:
        """It fails in its own case, run alone."""
        vague = self._stated("not by itself: it failed again only within its whole case")
        if not self._may_search():
            return vague
        if (yield from self._replays.confirm([], self._task, self._subcase)):
            before = [Subcase(self._task, name) for name in self._before]
            needed = yield from self._replays.search(look_back(before), tasks_of, self._subcase)
            if not needed:
                return vague
            if (yield from self._survives_a_shift(tasks_of(needed), self._subcase)):
                return (yield from self._scripted(needed, _after([x.name for x in needed])))
        return (yield from self._intermittent(Rate(1, self._rate.repeats + 1)))

    def _survives_a_shift(self, earlier: list[Task], victim: Task) -> Steps[bool]:
        """A kernel that fails at its thousandth call needs earlier calls too, but no particular ones."""
        if any(task.job.op != victim.job.op for task in earlier):
            return True
        return (yield from self._replays.fails(earlier * 2, victim))

    def _search_history(self, alone: Done) -> Steps[Explanation | Acquittal]:
        """It passes in its own case, run alone."""
        replays, victim, history = self._replays, self._task, self._history
        needed: list[Task] | None = self._experience.culprits
        if not (needed and all(x in history for x in needed) and (yield from replays.fails(needed, victim))):
            if history and not self._may_search():
                return self._stated("not by itself: it passed alone; the earlier cases were not searched")
            needed = yield from replays.search(look_back(history), list, victim)
        if not (
            needed
            and (yield from self._survives_a_shift(needed, victim))
            and (yield from replays.confirm(needed, victim, victim))
        ):
            rate = Rate(0, self._rate.repeats + _ROUNDS_ALONE)
            more = ["not by itself, and no earlier case brings it back"] if self._is_loss else []
            return (yield from self._intermittent(rate, *more))
        self._experience.culprits, ran = needed, [_ran(done) for done in replays.last]
        cases = [task for task in needed if not task.job.explain]
        if cases != needed and not (yield from replays.fails(cases, victim)):
            return Acquittal(alone, by_watcher=True)
        names = list(dict.fromkeys(task.job.id for task in cases))
        found = self._stated(_after(names))
        if cases == needed and len(cases) <= _MOST_SCRIPTED and self._has_call:
            steps = [Subcase(task, name) for task, own in zip(cases, ran, strict=False) for name in own]
            steps += [Subcase(victim, name) for name in self._before]
            if (yield from replays.fails(tasks_of(steps), self._subcase)):
                steps = (yield from replays.search(narrow(steps), tasks_of, self._subcase)) or steps
                found = yield from self._scripted(steps, _after(names))
        after = [task.job.id for task in cases if task.job.suite != CONTROLS]  # every run has the controls
        return msgspec.structs.replace(found, after=tuple(after) if len(after) <= _MOST_RERUN else ())

    def _scripted(self, earlier: list[Subcase], condition: str) -> Steps[Explanation]:
        """With a script, if each of the subcases is a call."""
        tasks, prelude = tasks_of(earlier), []
        for task in tasks:
            source = None
            if task.job.op:
                (done,) = yield changed(task, explain=self._failure, errand=Errand(Purpose.TRANSCRIBE))
                source = (found := _explanation(done)) and found.script
            if not source:
                return self._stated(condition)
            prelude.append(source)
        errand = Errand(Purpose.SCRIPT, prelude="\n".join(prelude), conditions=(condition,))
        if self._is_loss:
            found = yield from self._script_of_loss(errand)
        else:
            found = _explanation((yield Apart([*tasks, self._errand(errand)]))[-1])
        return found if found and found.script else self._stated(condition)
