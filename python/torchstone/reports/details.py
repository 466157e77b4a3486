"""details.txt: the summary without a limit on its size, so with every cause, kernel, model and limit."""

import shlex
import textwrap
from collections.abc import Iterator, Sequence

from torchstone.core.errors import printable
from torchstone.core.results import Record, Results
from torchstone.core.vocabulary import Outcome
from torchstone.reports import reruns, wording
from torchstone.reports.causes import Cause, without_missing
from torchstone.reports.missing_table import missing_table
from torchstone.reports.model_verdicts import model_verdicts

DETAILS, SIGN = "details.txt", "Torchstone "


def render(
    results: Results, causes: Sequence[Cause], options: Sequence[str] = (), diagnosis: str | None = None
) -> str:
    lines = [wording.heading(results), ""]
    for control in results.controls:
        if control.outcome is not Outcome.PASSED:
            lines += [*_failure(results, control), ""]
    for cause in without_missing(causes):
        lines += [*_failure(results, cause.example), *(f"  {line}" for line in wording.spread(cause))]
        lines += [f"  rerun: {shlex.join(reruns.rerun(results, cause, options))}", ""]
    if known := list(wording.known(causes)):
        lines += [*known, ""]
    if table := missing_table(results):
        lines += [wording.MISSING_KERNELS, *(f"{row.cases:>7,}  {row.text}" for row in table), ""]
    if models := model_verdicts(results):
        lines += [*map(wording.model, models), ""]
    if limits := wording.limits(results):
        lines += [f"{wording.LIMITS}:", *(f"  {wording.limit(x)} ({wording.reach(x)})" for x in limits)]
        lines += [*(f"  {line}" for line in wording.lenience(results)), ""]
    lines += [*wording.notes(results), *wording.totals(results), *wording.kernel(results)]
    if diagnosis:
        lines += f"Given up: {diagnosis}".split("\n")
    lines += [f"Verdict: {wording.verdict(results)}"]
    return "".join(printable(line) + "\n" for line in lines)


def _failure(results: Results, record: Record) -> Iterator[str]:
    yield wording.headline(record)
    yield from (f"  {line}" for line in wording.failure(record))
    if len(subcases := dict.fromkeys(f"{x.subcase}[{x.symptom}]" for x in record.failures)) > 1:
        yield textwrap.shorten(f"subcases: {' '.join(subcases)}", 160, initial_indent="  ", placeholder=" …")
    yield from (f"  {line}" for line in wording.files(record))
