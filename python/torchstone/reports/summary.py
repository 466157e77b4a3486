"""What a run prints: the worst failures first, and the verdict last, where a log's tail shows it."""

import shlex
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby, islice
from pathlib import Path

from torchstone.core.errors import printable
from torchstone.core.results import Record, Results
from torchstone.core.vocabulary import Outcome
from torchstone.reports import limit_table, reruns, severity, wording
from torchstone.reports.causes import Cause, without_missing
from torchstone.reports.details import DETAILS
from torchstone.reports.fitting import Section, clip, first, share, size
from torchstone.reports.missing_table import MissingKernel, missing_table
from torchstone.reports.model_verdicts import ModelVerdict, model_verdicts

#: With the progress of a run, this comes to under 4 KB.
MOST_BYTES = 3000
#: What stands for the output directory in summary.txt, which is the same wherever it lies.
ANYWHERE = Path("DIR")

#: So many causes are named before a second is shown in full.
_NAMED_CAUSES = 10
_MOST_KERNELS, _MOST_MODELS = 8, 4
_LONGEST_LINE, _LONGEST_COMMAND, _LONGEST_PATH = 300, 600, 150
_ORDER = ("heading", "causes", "known", "missing", "models", "limits", "notes", "rest", "totals")
_LAST = ("kernel", "diagnosis", "verdict")


def summarize(
    results: Results,
    causes: Sequence[Cause],
    options: Sequence[str] = (),
    diagnosis: str | None = None,
    *,
    location: Path = ANYWHERE,
    pages: Path | None = ANYWHERE,
) -> str:
    """`location` has the results, and `pages` the other reports, if they were written."""
    location, pages = _shown(location), pages and _shown(pages)
    entries = _Entries(results, without_missing(causes), options)
    given_up = f"Given up: {diagnosis}".split("\n") if diagnosis else []
    known = list(wording.known(causes))
    # In the order in which they get the room that is left over.
    sections = {
        "verdict": Section(_line(f"Verdict: {wording.verdict(results)}"), 260, 400),
        "heading": Section(lambda room: [clip(wording.heading(results), room - 2), ""], 120, 300),
        "rest": Section(_line(_rest(location, pages)), 250, 250),
        "totals": Section(_lines(wording.totals(results)), 320, 600),
        "kernel": Section(_lines(wording.kernel(results)), 250, 900),
        "diagnosis": Section(_lines(given_up, 600), 250, 1000),
        "known": Section(lambda _: [*known, ""] if known else [], 250, 250),
        "notes": Section(_lines(wording.notes(results), 400), 150, 450),
        "limits": Section(partial(_limits, results), 330, 520),
        "missing": Section(partial(_missing, missing_table(results), location), 270, 500),
        "models": Section(partial(_models, model_verdicts(results)), 170, 700),
        "causes": Section(entries.render, 500, MOST_BYTES),
    }
    found = share(sections, MOST_BYTES)
    return "".join(printable(line) + "\n" for name in (*_ORDER, *_LAST) for line in found[name])


def _shown(path: Path) -> Path:
    text = shlex.quote(str(path))
    return path if text.isprintable() and size([text]) <= _LONGEST_PATH else ANYWHERE


def _more(number: int) -> str:
    return f"… and {number:,} more, in {DETAILS}"


def _line(text: str) -> Callable[[int], list[str]]:
    return lambda room: [clip(text, room - 1)]


def _lines(texts: Iterable[str], longest: int = _LONGEST_LINE) -> Callable[[int], list[str]]:
    lines = list(texts)
    return lambda room: first([clip(x, min(longest, room - 40)) for x in lines], room, _more)


def _rest(location: Path, pages: Path | None) -> str:
    if pages:
        return f"In full: {pages / DETAILS}, report.html and summary.json"
    return f"In full: {shlex.join(['torchstone', 'report', reruns.argument(location), '--out', 'DIR'])}"


class _Entries:
    """The controls that did not hold and the causes: the first in full, and the next in a line each."""

    def __init__(self, results: Results, causes: Sequence[Cause], options: Sequence[str]) -> None:
        self._results, self._options = results, options
        broken = [(x, None) for x in results.controls if x.outcome is not Outcome.PASSED]
        self._all: list[tuple[Record, Cause | None]] = [*broken, *((x.example, x) for x in causes)]

    def render(self, room: int) -> list[str]:
        lines: list[str] = []
        count = 0
        for record, cause in self._all:
            entry = self._whole(record, cause)
            named = [self._brief(*x) for x in self._all[count + 1 : _NAMED_CAUSES]] if count else []
            closing = [self._others(len(self._all)), ""] if count + 1 < len(self._all) else []
            if size([*lines, *entry, *named, *closing]) > room:
                break
            lines, count = lines + entry, count + 1
        if left := self._all[count:]:
            briefs = [self._brief(*x) for x in left[:_NAMED_CAUSES]]
            lines += [*first(briefs, room - size(lines) - 1, self._others, len(left)), ""]
        return lines

    @staticmethod
    def _others(number: int) -> str:
        return f"… and {wording.counted(number, 'more cause')}, in {DETAILS}"

    def _headline(self, record: Record) -> str:
        return clip(wording.headline(record), 200)

    def _whole(self, record: Record, cause: Cause | None) -> list[str]:
        texts = [*islice(wording.failure(record, most=1), 10), *wording.files(record)]
        texts += islice(wording.spread(cause, most=4), 1) if cause else ()
        lines = [clip(text, _LONGEST_LINE) for text in texts]
        if cause:
            # A command is given whole or not at all.
            command = shlex.join(reruns.rerun(self._results, cause, self._options))
            fits = command.isprintable() and size([command]) <= _LONGEST_COMMAND
            lines.append(f"rerun: {command}" if fits else f"the command that reruns it is in {DETAILS}")
        return [self._headline(record), *(f"  {line}" for line in lines), ""]

    def _brief(self, record: Record, cause: Cause | None) -> str:
        failure = severity.worst(record)
        what = [failure.symptom.value] if failure else []
        if cause and len(cause.records) > 1:
            what.append(wording.counted(len(cause.records), "case"))
        return f"{self._headline(record)} [{', '.join(what) or record.outcome}]"


def _missing(table: Sequence[MissingKernel], location: Path, room: int) -> list[str]:
    if not table:
        return []
    command = f"  next: {shlex.join(reruns.todo(location))}"
    for count in range(min(len(table), _MOST_KERNELS), 0, -1):
        rows = [f"{row.cases:>7,}  {clip(row.text, 100)}" for row in table[:count]]
        rows += [f"{'':9}… and {len(table) - count:,} more"] if count < len(table) else []
        if size(lines := [wording.MISSING_KERNELS, *rows, command, ""]) <= room:
            return lines
    return [f"Missing kernels: {len(table):,}", command, ""]


def _models(models: Sequence[ModelVerdict], room: int) -> list[str]:
    """A line for each of a few models, and for each verdict of many."""
    if not models:
        return []
    lines = [*(clip(wording.model(x), 200) for x in models[:_MOST_MODELS]), ""]
    if len(models) <= _MOST_MODELS and size(lines) <= room:
        return lines
    groups = [(key, [x.model for x in group]) for key, group in groupby(models, lambda x: x.verdict)]
    heading = f"Models ({wording.replayed(models[0].scope, sum(x.cut_down for x in models))}):"
    for most in range(min(len(models), 64), 0, -1):
        lines = [heading, *(f"  {key}: {wording.some(names, most)}" for key, names in groups), ""]
        if size(lines) <= room:
            return lines
    return [clip(f"{heading} {', '.join(f'{len(x):,} {key}' for key, x in groups)}", room - 2), ""]


def _limits(results: Results, room: int) -> list[str]:
    if not (limits := limit_table.broadest_first(results)):
        return []
    head = clip(f"{wording.LIMITS}: {limit_table.tally(limits)}", 120)
    tail = [*(f"  {line}" for line in wording.lenience(results)), ""]
    lines = [f"  {clip(wording.limit(x), 100)} ({wording.reach(x)})" for x in limits]
    return [head, *first(lines, room - size([head, *tail]), lambda n: f"  {_more(n)}"), *tail]
