"""What `run` and `upstream` share: records go to the output directory as they come, and then to a verdict."""

import sys
from argparse import Namespace
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path

import msgspec

from torchstone import __version__
from torchstone.core.errors import Exit, UnverifiedError, UsageError
from torchstone.core.results import Contract, Record, Results, Selection
from torchstone.core.vocabulary import Level, Outcome
from torchstone.profile.model import Profile
from torchstone.profile.waivers import are_strict
from torchstone.reports import cut_short, loading, resuming, verdict
from torchstone.reports.assembly import assemble, profile_of
from torchstone.reports.causes import causes
from torchstone.reports.directory import OutputDirectory
from torchstone.reports.merging import differences, reselected
from torchstone.reports.progress import ProgressReport
from torchstone.reports.summary import summarize
from torchstone.runner.headcount import StrandedError

Records = Generator[tuple[Record, str], None, None]

_OF_A_DEVICE = ("device_name", "capability", "driver")


def contract_of(
    backend: str, imports: tuple[str, ...], selection: Selection, profile: Profile, strict: bool
) -> Contract:
    declared = msgspec.to_builtins(profile)
    return Contract(__version__, verdict.contract_digest(), backend, imports, selection, declared, strict)


def narrow_to_last_failures(given: Namespace) -> None:
    """For `--last-failed`: the selection becomes the cases that failed in the output directory's run."""
    if not given.last_failed:
        return
    if given.cases or given.shard:
        raise UsageError("--last-failed chooses the cases, so it takes neither --case nor --shard")
    killed = not loading.has_results(given.out) and (given.out / "previous.json").exists()
    last = loading.load(given.out / "previous.json" if killed else given.out)
    failed = [record for record in last.cases if record.outcome.fails_run]
    given.cases = [text for record in failed for text in record.reruns]
    selection = last.contract.selection
    given.level = Level.STANDARD if selection.explore and selection.level is Level.SMOKE else selection.level
    if selection.models and not getattr(given, "models", True):  # a recording's cases exist only with it
        given.models = list(selection.models)
    if not given.cases:
        raise UnverifiedError(f"no case failed in the last run in {given.out}")


def _in_environment(contract: Contract, facts: dict[str, str]) -> Contract:
    return msgspec.structs.replace(contract, strict_waivers=are_strict(profile_of(contract), facts))


def _resumable(out: Path, contract: Contract, facts: dict[str, str]) -> Results | None:
    if not loading.has_results(out):
        return None
    earlier = loading.load(out)
    if limit := earlier.contract.selection.time_limit:  # it may go on for any time, or to the end
        contract = reselected(contract, time_limit=limit)
    unlike = differences(earlier.contract, _in_environment(contract, earlier.environment))
    unlike += [key for key, value in facts.items() if earlier.environment.get(key) != value]
    unlike += ["autoloaded"] if "autoloaded" in earlier.environment.keys() - facts.keys() else []
    if unlike:
        raise UsageError(f"cannot resume the run in {out}: it had another {', '.join(unlike)}")
    return earlier


class Recording:
    """`due` has the ids of the cases that are to run, as far as they are known beforehand."""

    def __init__(
        self, given: Namespace, contract: Contract, facts: dict[str, str], due: Sequence[str]
    ) -> None:
        self._given, self._facts, self._due = given, facts, due
        earlier = _resumable(given.out, contract, facts) if given.resume else None
        self._earlier_facts = earlier.environment if earlier else {}
        facts.update(self._earlier_facts)
        self._contract = _in_environment(contract, facts) if earlier else contract
        stored = (*earlier.controls, *earlier.cases) if earlier else ()
        #: By id. The controls are among them, and still run again.
        self.records = {x.id: x for x in stored if not cut_short.is_stopped(x)}
        #: What an earlier time limit stopped. That stands if this one comes before the case begins again.
        self._stopped = {x.id: x for x in stored if cut_short.is_stopped(x) and contract.selection.time_limit}
        self._directory = OutputDirectory(given.out, earlier)
        self._begun = False
        self._carried = sum(not record.is_control for record in self.records.values())
        if given.resume:
            resuming.announce(earlier, given.out, due)

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, *exception: object) -> None:
        self._directory.__exit__(None, None, None)

    def begin(self) -> None:
        """Once the device is open, a run that is killed leaves results that say they are incomplete."""
        if not self._begun:
            earlier = self._earlier_facts
            if unlike := [key for key in _OF_A_DEVICE if key in earlier and earlier[key] != self._facts[key]]:
                raise UsageError(
                    f"cannot resume the run in {self._given.out}: it had another {', '.join(unlike)}"
                )
            self._contract = _in_environment(self._contract, self._facts)
            head = assemble(self._contract, self._facts, [], not_run=len(self._due), interrupted=True)
            self._directory.begin(head)
        self._begun = True

    def _left(self) -> int:
        return sum(case_id not in self.records for case_id in self._due)

    def _take(self, stream: Records) -> bool:
        """Whether it was stopped at a failure."""
        progress = ProgressReport(self._left() if self._due else None)
        with closing(stream), progress:
            for record, output in stream:
                before = self.records.get(record.id)
                if before is None or (before.outcome is Outcome.PASSED and record.is_control):
                    self._directory.append(record, output)
                    self.records[record.id] = record
                    if not cut_short.is_stopped(record):
                        progress.advance(record)
                if self._given.exit_first and record.outcome.fails_run:
                    return True
        return False

    def finish(
        self, stream: Records, rerun: Sequence[str], diagnosis: Callable[[], str | None] = lambda: None
    ) -> Exit:
        stranded = None
        try:
            stopped, interrupted = self._take(stream), False
        except KeyboardInterrupt:
            stopped = interrupted = True
        except StrandedError as error:
            stranded, stopped = str(error), True
            interrupted = not any(record.outcome.fails_run for record in self.records.values())
        self.records = self._stopped | self.records
        # Where cases are listed only as the run goes, at least one is taken to be left.
        left = self._left() if self._due else int(stopped)
        results = assemble(
            self._contract, self._facts, self.records.values(), not_run=left, interrupted=interrupted
        )
        status = publish(results, self._directory, rerun, stranded or diagnosis(), self._carried)
        return Exit.UNVERIFIED if stranded and interrupted else status


def publish(
    results: Results,
    directory: OutputDirectory,
    rerun: Sequence[str],
    diagnosis: str | None = None,
    carried: int = 0,
) -> Exit:
    found = causes(results)
    directory.finish(results, found, summarize(results, found, rerun, diagnosis), rerun, diagnosis)
    summary = summarize(results, found, rerun, diagnosis, location=directory.path, pages=directory.path)
    print(resuming.with_carried_over(summary, carried, results), end="", flush=True)
    print(f"Results: {directory.results}", file=sys.stderr)
    return results.verdict.status
