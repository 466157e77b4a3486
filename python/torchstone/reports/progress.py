"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import os
import sys
import time
from collections import Counter
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Column

from torchstone.core.errors import printable
from torchstone.core.results import CONTROLS, EXTRA, Record
from torchstone.reports import severity, wording
from torchstone.reports.fitting import clip
from torchstone.reports.severity import Fault

_BAR_SECONDS = 0.1
#: In a log, each wait for a line is twice the last. Some CI services stop a job after 10 silent minutes.
LINE_SECONDS, _LONGEST_SILENCE = 20, 480
#: What has taken so long is named, on a terminal and in a log.
_SLOW_ON_BAR, SLOW_IN_LOG = 2, 10
#: So many wrong results, each of another operator, are shown as they come, and so many slow things.
_MOST_EARLY = 3

_current: ContextVar["ProgressReport | None"] = ContextVar("progress", default=None)


def say(text: str) -> None:
    """Print above the bar, if there is one."""
    lines = "\n".join(map(printable, text.split("\n")))
    if report := _current.get():
        report.console.out(lines, highlight=False)
    else:
        print(lines, file=sys.stderr)


def pulse(activity: str, since: float) -> None:
    """Call this often, with what has gone on for longest and the `time.monotonic()` at which that began."""
    if report := _current.get():
        report.pulse(activity, since)


class ProgressReport:
    def __init__(
        self,
        total: int | None,
        *,
        count_failures: bool = True,
        doing: str = "tracing",
    ) -> None:
        self._count_failures, self._doing = count_failures, doing
        self._total, self._done, self._faults = total, 0, Counter[Fault]()
        self._wait, self._slow_lines = LINE_SECONDS, 0
        self._started = self._shown = time.monotonic()
        self._told: set[str | None] = set()
        #: What is slow now, and when the last slow thing that a log has named began.
        self._slow, self._named = "", 0.0
        # Nix, and some CI services, give a build a terminal that is really a log.
        self._terminal = sys.stderr.isatty() and os.environ.keys().isdisjoint(("NIX_LOG_FD", "CI"))
        self.console = Console(stderr=True, force_terminal=self._terminal)
        # No refreshing thread, since workers are forked from this process.
        self._bar = Progress(
            BarColumn(20),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.description}", markup=False, table_column=Column(ratio=1, overflow="fold")),
            console=self.console,
            expand=True,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("", total=total)

    def __enter__(self) -> "ProgressReport":
        self._token = _current.set(self)
        if self._terminal:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._token)
        self._slow = ""
        if self._terminal:
            self._bar.stop()
        if self._done:
            self._print_line()

    def advance(self, record: Record) -> None:
        self._done += record.suite not in (CONTROLS, EXTRA)
        if self._count_failures and (fault := severity.fault(record)):
            self._faults[fault] += 1
            if fault is not Fault.MISSING:
                self._tell(record)
        self._show()

    def pulse(self, activity: str, since: float) -> None:
        now = time.monotonic()
        is_slow = now - since >= (_SLOW_ON_BAR if self._terminal else SLOW_IN_LOG)
        self._slow = f"; {printable(activity)} ({now - since:.0f} s so far)" if is_slow else ""
        is_news = is_slow and since != self._named and now - self._shown >= SLOW_IN_LOG
        if is_news:
            self._named, self._slow_lines = since, self._slow_lines + 1
        self._show(at_once=is_news and self._slow_lines <= _MOST_EARLY)

    def _show(self, *, at_once: bool = False) -> None:
        if not at_once and time.monotonic() - self._shown < (_BAR_SECONDS if self._terminal else self._wait):
            return
        self._shown = time.monotonic()
        if self._terminal:
            text = self._state + self._slow
            self._bar.update(self._task, completed=self._done, description=text, refresh=True)
        else:
            self._print_line()
            self._wait = self._wait if at_once else min(2 * self._wait, _LONGEST_SILENCE)

    def _tell(self, record: Record) -> None:
        if len(self._told) < _MOST_EARLY and record.op not in self._told:
            self._told.add(record.op)
            headline = wording.headline(record)
            self.console.out(f"{clip(headline, 120)}\n  {clip(wording.message(record), 90)}", highlight=False)

    @property
    def _state(self) -> str:
        if not self._count_failures:
            return self._doing
        return ", ".join(f"{self._faults[x]:,} {x}" for x in Fault if self._faults[x]) or "0 failing"

    def _print_line(self) -> None:
        seconds = time.monotonic() - self._started
        total = f" of {self._total:,}" if self._total else ""
        print(f"{self._done:,}{total} cases, {self._state}, {seconds:.0f} s{self._slow}", file=sys.stderr)
