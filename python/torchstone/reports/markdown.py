"""Markdown for a CI summary, well under the 1 MiB that GitHub takes."""

import re
from collections.abc import Iterable, Iterator, Sequence

from torchstone.core.errors import printable
from torchstone.core.results import Results
from torchstone.core.vocabulary import Outcome
from torchstone.reports import severity, wording
from torchstone.reports.causes import Cause, without_missing
from torchstone.reports.exiting import EXIT
from torchstone.reports.missing_table import missing_table
from torchstone.reports.model_verdicts import model_verdicts

SIGN = "<!-- Torchstone -->\n"
_MOST_CAUSES, _MOST_LIMITS, _MOST_CHARACTERS = 50, 100, 700
_MOST_KERNELS, _MOST_MODELS = 20, 200


def block(lines: Iterable[str]) -> list[str]:
    """Text from a backend or a profile stands in these, where no markup, link or mention is live."""
    texts = [printable(line)[:_MOST_CHARACTERS] for line in lines]
    longest = max((len(run) for text in texts for run in re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return [f"{fence}text", *texts, fence, ""]


def code(text: str) -> str:
    """Such text within a line. What could end the span or the cell of a table is written as an escape."""
    return "`" + re.sub("[`|]", lambda found: f"\\x{ord(found[0]):x}", printable(text[:200]) or " ") + "`"


def table(head: Sequence[str], rows: Iterable[Sequence[str]], *alignments: str) -> list[str]:
    return [*(f"|{'|'.join(cells)}|" for cells in (head, alignments, *rows)), ""]


def _causes(results: Results, causes: Sequence[Cause]) -> Iterator[str]:
    found = severity.faults(results) | {severity.Fault.MISSING: 0}
    yield from (f"### {wording.faults(found)}, with {wording.counted(len(causes), 'cause')}", "")
    for cause in causes[:_MOST_CAUSES]:
        details = (*wording.failure(cause.example), *wording.spread(cause))
        headline = wording.headline(cause.example)
        yield from block([headline, *(f"  {x}" for x in details)])
    if len(causes) > _MOST_CAUSES:
        yield from ("The other causes are in report.html.", "")


def _missing(results: Results) -> Iterator[str]:
    if kernels := missing_table(results):
        yield from (f"### Missing kernels: {len(kernels):,}", "")
        rows = ([code(x.text), f"{x.cases:,}"] for x in kernels[:_MOST_KERNELS])
        yield from table(["Kernel", "Cases that need it"], rows, ":-", "-:")
        yield from ("`torchstone todo DIR` ranks all of them by what each unlocks.", "")


def _models(results: Results) -> Iterator[str]:
    if models := model_verdicts(results):
        yield from ("### Models", "", f"Replayed: {wording.replayed(models[0].scope, 0)}.", "")
        rows = ([code(x.model), x.verdict, wording.model_cases(x), f"{x.cut_down:,}"] for x in models)
        head = ["Model", "Verdict", "Cases", "Calls cut down"]
        yield from table(head, list(rows)[:_MOST_MODELS], ":-", ":-", ":-", "-:")
        if len(models) > _MOST_MODELS:
            yield from ("The other models are in report.html.", "")


def render(results: Results, causes: Sequence[Cause]) -> str:
    lines = [f"## Torchstone: {wording.verdict(results)}", ""]
    facts = (*wording.kernel(results), *wording.totals(results), *wording.notes(results))
    lines += block([wording.heading(results), *facts])
    if broken := [x for x in results.controls if x.outcome is not Outcome.PASSED and x.id != EXIT]:
        lines += ["### Negative controls that did not hold", "", *block(control.id for control in broken)]
    if wrong := without_missing(causes):
        lines += _causes(results, wrong)
    lines += [*_missing(results), *_models(results)]
    if limits := wording.limits(results):
        shown = [f"{wording.limit(x)[:200]} ({wording.reach(x)})" for x in limits[:_MOST_LIMITS]]
        if len(limits) > _MOST_LIMITS:
            shown.append(f"… and {len(limits) - _MOST_LIMITS} more")
        lines += ["### Declared limits", "", *block(shown)]
    return SIGN + "\n".join(lines)
