"""One self-contained page. The results lie in it as JSON, and its script shows them only as text."""

import base64
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from torchstone.core.errors import printable
from torchstone.core.results import MODELS, Record, Results
from torchstone.core.used_by_models import MODEL_OPERATORS
from torchstone.core.vocabulary import Outcome
from torchstone.reports import limit_table, missing_table, ordering, severity, wording
from torchstone.reports.causes import Cause, without_missing
from torchstone.reports.model_verdicts import model_verdicts
from torchstone.reports.severity import Fault

SIGN = "<!doctype html>\n<!-- Torchstone -->\n"
#: Past this many bytes of scripts, a failure names its file and no more. Each cause's example comes first.
_MOST_SCRIPTS = 8 * 2**20
_PAGE = Path(__file__).with_name("page")
#: What the page shows of a case: its outcome, or the fault that says more.
_STATES = [*Outcome, Fault.MISSING, Fault.REFUSED]


def _scripts(causes: Sequence[Cause], read: Callable[[Record], str | None]) -> dict[str, str]:
    found, room = {}, _MOST_SCRIPTS
    for record in (*(x.example for x in causes), *(record for x in causes for record in x.records[1:])):
        if room > 1024 and (text := read(record)) and len(text) < room // 8:
            found[record.id], room = text, room - len(text)
    return found


def _case(results: Results, record: Record) -> list[Any]:
    """Its id, state, operator, dtype, errors in ULP, details and severity; trailing blanks are left out."""
    fault = severity.fault(record)
    reason = missing_table.without_boilerplate(record.reason or "")
    details = [wording.gist(record)] if fault is Fault.MISSING else []
    details += [*wording.failure(record, most=1 if details else 3), *filter(None, [reason])]
    details += [f"waived: {x.subcase} [{x.symptom}]" for x in record.waived[:5]]
    if record.fallbacks:
        details.append(f"falls back to the CPU: {', '.join(record.fallbacks)}")
    details += wording.files(record)
    state = _STATES.index(fault if fault in (Fault.MISSING, Fault.REFUSED) else record.outcome)
    ulp = None if record.outcome.fails_run else record.ulp  # it is that of the elements that passed
    row = [printable(record.id), state, record.op, record.dtype, ulp, list(map(printable, details))]
    row.append(severity.of_record(record) if fault else None)
    while row[-1] in (None, []):
        row.pop()
    return row


def render(results: Results, causes: Sequence[Cause], script: Callable[[Record], str | None]) -> str:
    records = [*results.cases, *(x for x in results.controls if x.outcome is not Outcome.PASSED)]
    position = {record.id: index for index, record in enumerate(records)}
    wrong, models = without_missing(causes), model_verdicts(results)
    operators = sorted({x.op for x in records if x.op}, key=ordering.operator_key)
    called = MODEL_OPERATORS | {x.op for x in records if x.suite == MODELS}
    totals = [*wording.kernel(results), *wording.totals(results)]
    totals += [f"{wording.LIMITS}: {limit_table.tally(results.limits)}"] if results.limits else []
    data = {
        "heading": wording.heading(results),
        "verdict": wording.verdict(results),
        "status": int(results.verdict.status),
        "totals": list(map(printable, totals)),
        "notes": list(map(printable, (*wording.notes(results), *wording.lenience(results)))),
        "limits": [
            [printable(x.kind), printable(x.text), x.cases, [position[record.id] for record in reached]]
            for x, reached in limit_table.reached(results)
        ],
        "missing": [[printable(x.text), x.cases] for x in missing_table.missing_table(results)],
        "models": [[printable(x.model), x.verdict, wording.model_cases(x), x.cut_down] for x in models],
        "replayed": wording.replayed(models[0].scope, 0) if models else "",
        "operators": [[op, op in called] for op in operators],
        "dtypes": sorted({x.dtype for x in records if x.dtype}, key=ordering.dtype_key),
        "facts": results.environment | {"contract": results.contract.digest},
        "states": _STATES,
        "cases": [_case(results, record) for record in records],
        "causes": [
            {
                "title": printable(cause.title)
                + " (as on PyTorch's CPU)" * cause.is_known
                + " (foreseen on CUDA)" * cause.is_foreseen,
                "symptom": worst.symptom if (worst := severity.worst(cause.example)) else "",
                "spread": list(map(printable, wording.spread(cause))),
                "cases": [position[record.id] for record in cause.records],
            }
            for cause in wrong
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
