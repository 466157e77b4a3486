"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import os
import sys
import time

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from torchstone.core.errors import printable
from torchstone.core.results import CONTROLS, EXTRA, Record
from torchstone.reports import wording

_BAR_SECONDS = 0.1
_LINE_SECONDS = 20
#: So many failures, each of another operator, are shown as they come.
_MOST_EARLY = 5


class ProgressReport:
    def __init__(self, total: int | None, *, count_failures: bool = True, doing: str = "tracing") -> None:
        self._count_failures, self._doing = count_failures, doing
        self._total, self._done, self._failing = total, 0, 0
        self._started = self._shown = time.monotonic()
        self._told: set[str | None] = set()
        # Nix, and some CI services, give a build a terminal that is really a log.
        self._terminal = sys.stderr.isatty() and os.environ.keys().isdisjoint(("NIX_LOG_FD", "CI"))
        # No refreshing thread, since workers are forked from this process.
        self._bar = Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            console=Console(stderr=True, force_terminal=self._terminal),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("", total=total)

    def __enter__(self) -> "ProgressReport":
        if self._terminal:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._terminal:
            self._bar.stop()
        if self._done:
            self._print_line()

    def advance(self, record: Record) -> None:
        self._done += record.suite not in (CONTROLS, EXTRA)
        self._failing += record.outcome.fails_run
        if record.outcome.fails_run and self._count_failures:
            self._tell(record)
        if time.monotonic() - self._shown < (_BAR_SECONDS if self._terminal else _LINE_SECONDS):
            return
        self._shown = time.monotonic()
        if self._terminal:
            self._bar.update(self._task, completed=self._done, description=self._state, refresh=True)
        else:
            self._print_line()

    def _tell(self, record: Record) -> None:
        if len(self._told) < _MOST_EARLY and record.op not in self._told:
            self._told.add(record.op)
            lines = [f"{record.outcome.upper()} {record.id}", *(f"  {x}" for x in wording.failure(record))]
            self._bar.console.out("\n".join(map(printable, lines)), highlight=False)

    @property
    def _state(self) -> str:
        return f"{self._failing:,} failing" if self._count_failures else self._doing

    def _print_line(self) -> None:
        seconds = time.monotonic() - self._started
        total = f" of {self._total:,}" if self._total else ""
        print(f"{self._done:,}{total} cases, {self._state}, {seconds:.0f} s", file=sys.stderr)
