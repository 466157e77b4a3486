"""Has supervised workers run one file or directory of foreign tests, and gives a record for each."""

import sys
from collections.abc import Callable, Generator
from dataclasses import replace

from torchstone.core import ids
from torchstone.core.results import CONTROLS, UPSTREAM, Failure, Record
from torchstone.core.vocabulary import Outcome, Symptom
from torchstone.judge.findings import Job
from torchstone.profile.waivers import Waivers
from torchstone.reports.cut_short import STOPPED
from torchstone.runner.execution import Options
from torchstone.runner.external.messages import CONTROL, LIST, SUBCASE, ForeignSetup, Listed, Listing
from torchstone.runner.external.pytest_worker import serve
from torchstone.runner.outcomes import conclude
from torchstone.runner.supervisor import Supervisor
from torchstone.runner.tasks import Task

#: A test is many subcases, and collecting some files takes minutes.
_PATIENCE, _LEAST_LISTING_SECONDS = 5, 900


def foreign_records(
    setup: ForeignSetup,
    options: Options,
    waivers: Waivers,
    wanted: Callable[[Listed], bool],
    on_open: Callable[[dict[str, str]], None],
    *,
    may_be_empty: bool = False,
) -> Generator[tuple[Record, str], None, None]:
    """The file or directory has a record of its own only if it cannot be collected, or has no tests."""
    whole = Listed(f"{setup.suite}/{ids.label(setup.path.relative_to(setup.root).as_posix())}")
    tests = {whole.id: whole}

    def task(test: Listed, axis: str, seconds: float = options.timeout * _PATIENCE) -> Task:
        tests[test.id] = test
        return Task(Job(test.id, setup.suite, axis, None, None), seconds)

    # The backend has to load before PyTorch's test helpers do, and this process may have those already.
    method = "forkserver" if sys.platform == "linux" and setup.profile.start_method != "spawn" else "spawn"
    setup = replace(setup, timeout=options.timeout)
    unfinished: dict[str, Listed] = {}
    with Supervisor(
        setup, options.workers, method, on_open, serve, serve.__module__, options.deadline
    ) as supervisor:
        supervisor.queue.append(task(whole, LIST, max(options.timeout, _LEAST_LISTING_SECONDS)))
        for done in supervisor.run():
            job, found = done.task.job, done.result
            unfinished.pop(job.id, None)
            if isinstance(found, Listing):
                if setup.suite == UPSTREAM:
                    supervisor.queue.append(task(Listed(f"{CONTROLS}/upstream-comparison"), CONTROL))
                chosen = list(filter(wanted, found.tests))
                unfinished = {test.id: test for test in chosen if not test.unclaimed_reason}
                supervisor.queue.extend(task(test, "") for test in unfinished.values())
                yield from (
                    (test.record(Outcome.UNCLAIMED, test.unclaimed_reason), "")
                    for test in chosen
                    if test.unclaimed_reason
                )
                if not (found.tests or found.failures or found.unverified or may_be_empty):
                    found.failures = [Failure(SUBCASE, Symptom.STRUCTURE, "it has no test for this device")]
                if not (found.failures or found.unverified):
                    continue
            own = None if job.axis == CONTROL else waivers
            if isinstance(found, Failure) and own and own.expects(job.id, found):
                found = Listing(ran=[SUBCASE], failures=[found])
            yield conclude(tests[job.id], job, found, own, ()), done.output
        if supervisor.is_cut_short:
            yield from ((test.record(Outcome.UNVERIFIED, STOPPED), "") for test in unfinished.values())
        yield from supervisor.exit_records()
