"""One self-contained page. The results lie in it as JSON, and its script shows them only as text."""

import base64
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from torchstone.core.errors import printable
from torchstone.core.results import Record, Results
from torchstone.core.vocabulary import Outcome
from torchstone.reports import wording
from torchstone.reports.causes import Cause

SIGN = "<!doctype html>\n<!-- Torchstone -->\n"
#: Past this many bytes of scripts, a failure names its file and no more. Each cause's example comes first.
_MOST_SCRIPTS = 8 * 2**20
_PAGE = Path(__file__).with_name("page")


def _scripts(causes: Sequence[Cause], read: Callable[[Record], str | None]) -> dict[str, str]:
    found, room = {}, _MOST_SCRIPTS
    for record in (*(x.example for x in causes), *(record for x in causes for record in x.records[1:])):
        if room > 1024 and (text := read(record)) and len(text) < room // 8:
            found[record.id], room = text, room - len(text)
    return found


def _case(record: Record) -> list[Any]:
    """Its id, outcome, operator, dtype, errors in ULP and details; trailing blanks are left out."""
    details = [*wording.failure(record), *filter(None, [record.reason])]
    details += [f"waived: {x.subcase} [{x.symptom}]" for x in record.waived[:5]]
    if record.fallbacks:
        details.append(f"falls back to the CPU: {', '.join(record.fallbacks)}")
    if record.log:
        details.append(f"output: {record.log}")
    if record.script:
        details.append(f"script: {record.script}")
    outcome = list(Outcome).index(record.outcome)
    ulp = None if record.outcome.fails_run else record.ulp  # it is that of the elements that passed
    row = [printable(record.id), outcome, record.op, record.dtype, ulp, list(map(printable, details))]
    while row[-1] in (None, []):
        row.pop()
    return row


def render(results: Results, causes: Sequence[Cause], script: Callable[[Record], str | None]) -> str:
    records = [*results.cases, *(x for x in results.controls if x.outcome is not Outcome.PASSED)]
    position = {record.id: index for index, record in enumerate(records)}
    data = {
        "heading": wording.heading(results),
        "verdict": wording.verdict(results),
        "status": int(results.verdict.status),
        "totals": list(map(printable, (*wording.totals(results), *wording.notes(results)))),
        "limits": [[printable(wording.limit(x)), wording.reach(x)] for x in wording.limits(results)],
        "facts": results.environment | {"contract": results.contract.digest},
        "outcomes": list(Outcome),
        "cases": list(map(_case, records)),
        "causes": [
            {
                "title": printable(cause.title) + " (as on PyTorch's CPU)" * cause.is_known,
                "spread": list(map(printable, wording.spread(cause))),
                "cases": [position[record.id] for record in cause.records],
            }
            for cause in causes
        ],
        "scripts": _scripts(causes, script),
    }
    code, style, body = ((_PAGE / f"report.{kind}").read_text("utf-8") for kind in ("js", "css", "html"))
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    text = msgspec.json.encode(data).decode().replace("<", "\\u003c")
    return (
        f'{SIGN}<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n<style>{style}</style>\n{body}'
        f'<script type="application/json" id="data">{text}</script>\n<script>{code}</script>\n</html>\n'
    )
