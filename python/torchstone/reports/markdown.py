"""Markdown for a CI summary, well under the 1 MiB that GitHub takes."""

import re
from collections.abc import Iterable, Sequence

from torchstone.core.errors import printable
from torchstone.core.results import Results
from torchstone.core.vocabulary import Outcome
from torchstone.reports import wording
from torchstone.reports.causes import Cause
from torchstone.reports.exiting import EXIT

SIGN = "<!-- Torchstone -->\n"
_MOST_CAUSES, _MOST_LIMITS, _MOST_CHARACTERS = 50, 100, 700


def _block(lines: Iterable[str]) -> list[str]:
    """All text from a backend or a profile stands in these, where no markup, link or mention is live."""
    texts = [printable(line)[:_MOST_CHARACTERS] for line in lines]
    longest = max((len(run) for text in texts for run in re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return [f"{fence}text", *texts, fence, ""]


def render(results: Results, causes: Sequence[Cause]) -> str:
    lines = [f"## Torchstone: {wording.verdict(results)}", ""]
    lines += _block([wording.heading(results), *wording.totals(results), *wording.notes(results)])
    if limits := wording.limits(results):
        shown = [f"{wording.limit(x)[:200]} ({wording.reach(x)})" for x in limits[:_MOST_LIMITS]]
        if len(limits) > _MOST_LIMITS:
            shown.append(f"… and {len(limits) - _MOST_LIMITS} more")
        lines += ["### Declared limits", "", *_block(shown)]
    if broken := [x for x in results.controls if x.outcome is not Outcome.PASSED and x.id != EXIT]:
        lines += ["### Negative controls that did not hold", "", *_block(control.id for control in broken)]
    if causes:
        failing = wording.counted(sum(len(cause.records) for cause in causes), "failing case")
        lines += [f"### {failing}, with {wording.counted(len(causes), 'cause')}", ""]
    for cause in causes[:_MOST_CAUSES]:
        details = (*wording.failure(cause.example), *wording.spread(cause))
        lines += _block([f"{cause.example.outcome.upper()} {cause.example.id}", *(f"  {x}" for x in details)])
    if len(causes) > _MOST_CAUSES:
        lines += ["The other causes are in report.html.", ""]
    return SIGN + "\n".join(lines)
