"""Has supervised workers run the selected cases, and gives a record for each."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import torch

from torchstone.core import absence, ids
from torchstone.core.errors import NoMatchError, UnverifiedError
from torchstone.core.kernel import Kernel
from torchstone.core.results import CONTROLS, UNWATCHED, Failure, Record, Selection
from torchstone.core.vocabulary import Level, Outcome
from torchstone.device import instruments
from torchstone.device.environment import host_facts
from torchstone.judge.findings import IN_A_PACK, Findings, Job
from torchstone.operators.families import catalogue
from torchstone.profile import reader
from torchstone.profile.claims import Claims
from torchstone.profile.model import Profile
from torchstone.profile.waivers import Waivers
from torchstone.reports.cut_short import STOPPED
from torchstone.runner import exclusions, exploring, packing, plan, priority, worker
from torchstone.runner.crash_loop import CrashLoopDetector
from torchstone.runner.deadline import Deadline
from torchstone.runner.followups import AbandonedError, Followups, Steps
from torchstone.runner.inquiry import Acquittal, Experience, Inquiry, worth_checking
from torchstone.runner.outcomes import conclude
from torchstone.runner.plan import Case
from torchstone.runner.protocol import Setup, is_gpu
from torchstone.runner.supervisor import Supervisor
from torchstone.runner.tasks import Done, Task
from torchstone.runner.watching import Watching

#: The subcases that only `full` runs are larger, and may take this many times as long.
_FULL_PATIENCE = 10
_ZYGOTE = "torchstone.runner.zygote"
_WATCH_GIVEN_UP = f"{UNWATCHED}the run was given up"


@dataclass(frozen=True)
class Options:
    backend: str
    imports: tuple[str, ...] = ()
    profile: str | None = None
    selection: Selection = Selection()  # noqa: RUF009 (it is frozen)
    workers: int = 1
    timeout: float = 60
    out: Path = Path("torchstone-logs")
    #: Whether to repeat and shrink each case's first failure, and to write a script for it.
    explain: bool = False
    #: Whether workers take turns on the device. By default they share a GPU, and other runs wait.
    lock: bool | None = None
    #: What to call in the place of the operator.
    kernel: Kernel | None = None
    #: When the selection's time limit ends.
    deadline: Deadline = Deadline()  # noqa: RUF009
    #: Whether to treat any device as a GPU is by default.
    share: bool = False
    all_devices: bool = False

    @property
    def shares(self) -> bool:
        return self.lock is None and (self.share or is_gpu(self.backend))

    @property
    def locks(self) -> bool:
        """Whether other runs are kept off the device."""
        return bool(self.lock) or self.shares


class Execution:
    """Making one finds every fault in the options and the profile, before anything is run or written."""

    def __init__(self, options: Options, profile: Profile | None = None, facts: dict[str, str] | None = None):
        self.options = options
        self.profile = profile or reader.load(options.profile, options.backend)
        self.cases = self.select(options.selection)
        #: The device's facts join these once a worker has opened it.
        self.facts = facts or host_facts()
        borrowed = reader.is_borrowed(options.profile, options.imports)
        self.waivers = Waivers(self.profile, self.facts, reader.inherited(self.profile), borrowed=borrowed)
        try:
            left_out = self._check_against_catalogue()
        except NoMatchError as error:
            raise reader.located(options.profile, error) from None
        claims = Claims(self.profile)
        reasons = ((case.id, case.unclaimed_reason(claims) or left_out.get(case.id)) for case in self.cases)
        self.unclaimed = {case_id: reason for case_id, reason in reasons if reason}
        if options.selection.explore:
            exploring.require_explorable(self._tasks(self.cases), options.selection)
        #: The ATen overloads that traced cases reached.
        self.reached: set[str] = set()
        #: Called whenever a worker has opened the device.
        self.on_open: Callable[[], None] = lambda: None
        #: Why the run was given up, if it was.
        self.diagnosis: str | None = None

    def select(self, selection: Selection) -> list[Case]:
        return plan.select(self.options.backend, selection, self.profile)

    def _check_against_catalogue(self) -> dict[str, str]:
        """Listing every case takes a second, which the shipped waivers are spared: a unit test has them."""
        backend, profile = self.options.backend, self.profile
        if profile.waivers and self.options.profile is not None:
            self.waivers.require_matches({case.id for case in plan.all_cases(backend)})
        if profile.batch_invariant:
            testable = {x.op for x in plan.all_cases(backend) if x.test.scope.if_batch_invariant and x.op}
            names = {op.name for op in testable}
            for op in (catalogue()[name] for name in profile.batch_invariant):
                if op.name not in names:
                    problem = f"{op} has no independent rows of floats, in which to test batch invariance"
                    raise NoMatchError(problem, "batch_invariant")
        recorded = self.cases if self.options.selection.models else []
        return (
            exclusions.excluded(profile, [*plan.all_cases(backend), *recorded]) if profile.exclusions else {}
        )

    def require_cases(self) -> None:
        selection = self.options.selection
        if self.cases:
            return
        for level in Level:
            if self.select(msgspec.structs.replace(selection, level=level)):
                raise UnverifiedError(f"no case is selected at level {selection.level}; try --level {level}")
        raise UnverifiedError("no case is selected; `torchstone list` shows those that there are")

    def _tasks(self, cases: Iterable[Case]) -> list[Task]:
        patterns = plan.case_patterns(self.options.selection)
        claimed = (case for case in cases if case.id not in self.unclaimed)
        return [_task(x, patterns, self.options.timeout, self.waivers.crashes(x.id)) for x in claimed]

    def records(
        self, cases: Sequence[Case] | None = None, *, trace: bool = False
    ) -> Generator[tuple[Record, str], None, None]:
        """The record and the output of these cases, or of every control and case, as they finish."""
        options = self.options
        by_id = {case.id: case for case in ((*plan.controls(), *self.cases) if cases is None else cases)}
        is_timed = options.selection.time_limit
        ordered = priority.most_telling_first(by_id.values()) if is_timed else by_id.values()
        tasks = exploring.with_exploration(self._tasks(ordered), options.selection, options.workers)
        tasks = packing.packed(tasks, self.waivers)
        device_type = options.backend.partition(":")[0]
        setup = Setup(
            options.backend,
            options.imports,
            self.profile,
            trace,
            bool(options.lock),
            options.timeout,
            options.kernel,
            options.shares,
            options.all_devices,
        )
        start_method = self.profile.start_method or _start_method(device_type)

        worker.preload()
        with Supervisor(
            setup, options.workers, start_method, self.opened, worker.serve, _ZYGOTE, options.deadline
        ) as supervisor:
            supervisor.queue.extend(sorted(tasks, key=lambda task: task.alone))
            watching = Watching(enabled=device_type != "cpu" and not trace)
            crash_loop = CrashLoopDetector(supervisor.queue)
            unfinished = {task.job.id: task for task in tasks}
            for record, output in self._supervise(supervisor, by_id, watching):
                if (
                    supervisor.is_cut_short
                    and _WATCH_GIVEN_UP in record.unverified
                    and not record.outcome.fails_run
                ):
                    continue  # it might yet have failed, for a fallback to the CPU
                self.diagnosis = self.diagnosis or crash_loop.note(record)
                unfinished.pop(record.id, None)
                yield record, output
            if supervisor.is_cut_short and not self.diagnosis:
                yield from self._stopped(unfinished.values(), supervisor.not_begun, by_id)
            if any(case.test.suite == CONTROLS for case in by_id.values()):
                yield from supervisor.exit_records()
        for case_id, reason in self.unclaimed.items():
            if case_id in by_id:
                yield by_id[case_id].record(Outcome.UNCLAIMED, reason), ""

    def _stopped(
        self, unfinished: Iterable[Task], not_begun: Sequence[Task], by_id: dict[str, Case]
    ) -> Iterator[tuple[Record, str]]:
        """A record for each case that the time limit stopped, and for each control that did not finish."""
        waiting = set(map(id, not_begun))
        for task in unfinished:
            if task.job.suite == CONTROLS:
                self.diagnosis = "the time limit came before the negative controls had run; allow more time"
            if task.job.suite == CONTROLS or id(task) not in waiting:
                yield by_id[task.job.id].record(Outcome.UNVERIFIED, STOPPED), ""

    def opened(self, facts: dict[str, str]) -> None:
        self.facts.update(facts)
        self.waivers.move_to(self.facts)
        self.on_open()

    def _supervise(
        self, supervisor: Supervisor, by_id: dict[str, Case], watching: Watching
    ) -> Iterator[tuple[Record, str]]:
        followups, experience = Followups[tuple[Record, str]](supervisor.queue), Experience()
        while supervisor.queue or (not self.diagnosis and followups.flush()):
            for done in supervisor.run():
                job = done.task.job
                if followups.awaits(done):
                    yield from followups.take(done)
                elif job.suite == CONTROLS:
                    yield conclude(by_id[job.id], job, done.result, None, ()), done.output
                elif isinstance(done.result, Failure) and done.result.subcase == IN_A_PACK:
                    packing.unpack(done.task, supervisor.queue)
                elif rest := self._rest(done):
                    (
                        supervisor.queue.appendleft
                        if rest.alone == done.task.alone
                        else supervisor.queue.append
                    )(rest)
                else:
                    yield from followups.start(self._settle(by_id[job.id], done, watching, experience))
                if self.options.deadline.is_near:
                    followups.flush()
        yield from followups.abandon()

    def _settle(
        self, case: Case, done: Done, watching: Watching, experience: Experience
    ) -> Steps[tuple[Record, str]]:
        """All that remains to do for a case that has run."""
        record = yield from self._judge(case, done, watching)
        if not self.options.explain or self.diagnosis or not (failure := worth_checking(record)):
            return record, done.output
        if self.options.selection.time_limit and absence.is_only_missing(record):
            return record, done.output  # its error says all, and a young backend has thousands
        try:
            found = yield from Inquiry(done, failure, experience).run()
        except AbandonedError:
            return record, done.output
        if not isinstance(found, Acquittal):
            record.explanation = found
            return record, done.output
        watching.is_harmful |= found.by_watcher
        clean = Done(done.task, found.done.result, found.done.output)
        return (yield from self._judge(case, clean, watching)), clean.output

    def _judge(self, case: Case, done: Done, watching: Watching) -> Steps[Record]:
        if isinstance(done.result, Findings):
            self.reached |= done.result.reached
            yield from watching.watch(done.task, done.result)
        return conclude(case, done.task.job, done.result, self.waivers, self.profile.tolerances)

    def _rest(self, done: Done) -> Task | None:
        """A loss of the worker that the profile expects must not hide the subcases after it.

        One that an instrument caused does not count. What survives without instruments runs again with them.
        A case that has lost its device may do so again, so its rest runs alone, at the end.
        """
        job, result = done.task.job, done.result
        if isinstance(result, Findings):
            if job.may_crash and any(map(job.spares, set(result.ran) - {x.subcase for x in job.fatal})):
                return replace(done.task, job=replace(job, may_crash=(), earlier=None))
            if result.unfinished and (error := result.last_error) and not self.waivers.expects(job.id, error):
                result.cut_short = True
                return None
            return (
                replace(done.task, job=replace(job, earlier=result), alone=True)
                if result.unfinished
                else None
            )
        if result.subcase == instruments.RUNNING and job.instruments:
            return replace(done.task, job=replace(job, instruments=False))
        if not result.subcase or not self.waivers.expects(job.id, result):
            return None
        return replace(done.task, job=replace(job, fatal=(*job.fatal, result), earlier=None))


def _task(case: Case, patterns: ids.Patterns, timeout: float, may_crash: tuple[str, ...]) -> Task:
    named = [pattern.subcase for pattern in patterns.about(case.id)]
    whole = not named or None in named or case.test.suite == CONTROLS
    only = case.only if whole else tuple(filter(None, named))
    test = case.test
    names = case.id, test.suite, test.axis, case.op_name, case.dtype_name
    job = Job(*names, only, subject=case.subject, may_crash=may_crash)
    timeout_factor = max(test.scope.timeout_factor, _FULL_PATIENCE if case.level is Level.FULL else 1)
    return Task(job, timeout * timeout_factor, test.scope.alone or case.alone)


def _start_method(device_type: str) -> str:
    """Importing OpInfo starts these vendors' runtimes, which do not survive a fork."""
    if sys.platform != "linux":
        return "spawn"
    if device_type == "cuda" and not torch.backends.cuda.is_built():  # the gate is about to say so
        return "fork"
    return "forkserver" if is_gpu(device_type) or torch.cuda.is_initialized() else "fork"
