"""supported.md: a table of operators and dtypes, for a README or the summary of a pull request."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum

from torchstone.core.results import Record, Results
from torchstone.core.vocabulary import Level, Outcome
from torchstone.reports import limit_table, ordering, severity, wording
from torchstone.reports.markdown import SIGN, block, code, table
from torchstone.reports.model_verdicts import is_narrowed
from torchstone.reports.severity import Fault

_MOST_OPERATORS, _MOST_LIMITS = 2000, 5


class Mark(Enum):
    PASSES = "✓", "every case that ran passes"
    LIMITED = "(✓)", "passes with a waiver or a tolerance, or with cases left unclaimed or unverified"
    FALLBACK = "cpu", "passes, but falls back to the CPU"
    PARTLY = "◐", "some cases pass, and others lack a kernel or are refused"
    WRONG = "✗", "wrong, crashes or raises"
    WAIVED = "w", "no case passes without a waiver"
    MISSING = "○", "a kernel is missing"
    REFUSED = "r", "the kernel refuses the call"
    UNVERIFIED = "?", "not verified"
    UNCLAIMED = "-", "not claimed"


#: An operator or a dtype that has only these gets no row or column.
_ABSENT = {Mark.MISSING, Mark.UNCLAIMED, Mark.UNVERIFIED}


def mark(results: Results, records: Sequence[Record]) -> Mark:
    """That of the cases of one operator in one dtype."""
    faults = {severity.fault(record) for record in records}
    outcomes = {record.outcome for record in records}
    if Fault.WRONG in faults:
        return Mark.WRONG
    if Fault.MISSING in faults or Fault.REFUSED in faults:
        if Outcome.PASSED in outcomes:
            return Mark.PARTLY
        return Mark.REFUSED if Fault.REFUSED in faults else Mark.MISSING
    if Outcome.PASSED not in outcomes:
        if Outcome.WAIVED in outcomes:
            return Mark.WAIVED
        return Mark.UNCLAIMED if outcomes == {Outcome.UNCLAIMED} else Mark.UNVERIFIED
    if any(record.fallbacks for record in records):
        return Mark.FALLBACK
    is_limited = len(outcomes) > 1 or any(x.unclaimed or x.tolerance is not None for x in records)
    return Mark.LIMITED if is_limited else Mark.PASSES


def _cautions(results: Results) -> Iterator[str]:
    selection = results.contract.selection
    if selection.level is Level.SMOKE:
        yield "**Partial:** level `smoke` is only a first sample of each operator's cases."
    if is_narrowed(results) or selection.suites or selection.models or results.contract.upstream:
        left = f"; {wording.counted(results.not_run, 'case')} did not run" if results.not_run else ""
        yield f"**Partial:** the marks rest only on the selected cases that ran{left}."
    if not results.controls or any(x.outcome is not Outcome.PASSED for x in results.controls):
        yield "**Not every control held,** so a pass may mean nothing."


def _folded(title: str, names: Sequence[str]) -> list[str]:
    listed = wording.some(list(map(code, names[: _MOST_OPERATORS + 1])), _MOST_OPERATORS)
    heading = f"<details><summary>{title}: {len(names):,}</summary>"
    return [heading, "", listed, "", "</details>", ""] if names else []


def render(results: Results) -> str:
    cases: defaultdict[str, defaultdict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in results.cases:
        if record.op and record.dtype:
            cases[record.op][record.dtype].append(record)
    marks = {
        op: {dtype: mark(results, records) for dtype, records in cases[op].items()}
        for op in sorted(cases, key=ordering.operator_key)
    }
    rows = [op for op, row in marks.items() if set(row.values()) - _ABSENT]
    dtypes = sorted({dtype for row in marks.values() for dtype in row}, key=ordering.dtype_key)
    columns = [x for x in dtypes if any(marks[op].get(x, Mark.MISSING) not in _ABSENT for op in rows)]

    facts = [wording.heading(results), *wording.kernel(results), f"Verdict: {wording.verdict(results)}"]
    if limits := limit_table.broadest_first(results):
        facts.append(f"{wording.LIMITS}: {limit_table.tally(limits)}")
        facts += [f"  {wording.limit(x)[:100]} ({wording.reach(x)})" for x in limits[:_MOST_LIMITS]]
        facts += [f"  … and {len(limits) - _MOST_LIMITS:,} more"] if len(limits) > _MOST_LIMITS else []
    lines = ["## Supported operators and dtypes", "", *block(facts)]
    lines += [line for text in _cautions(results) for line in (text, "")]
    if rows:
        used = {marks[op].get(dtype) for op in rows for dtype in columns}
        legend = [" ".join(each.value) for each in Mark if each in used]
        lines += [
            *(f"- `{text.replace(' ', '` ', 1)}" for text in legend),
            "- An empty cell has no case.",
            "",
        ]
        body = (
            [code(op), *(marks[op][x].value[0] if x in marks[op] else "" for x in columns)]
            for op in rows[:_MOST_OPERATORS]
        )
        lines += table(["Operator", *map(code, columns)], body, ":-", *[":-:"] * len(columns))
    else:
        lines += ["No case of an operator gave a result.", ""]
    lines += _folded("Operators past the end of the table", rows[_MOST_OPERATORS:])
    absent = {op: set(row.values()) for op, row in marks.items() if set(row.values()) <= _ABSENT}
    lines += _folded("Operators that lack a kernel", [op for op, x in absent.items() if Mark.MISSING in x])
    others = [op for op, found in absent.items() if Mark.MISSING not in found]
    lines += _folded("Operators that are not claimed or not verified", others)
    lines += _folded("Dtypes in which no operator gave a result", [x for x in dtypes if x not in columns])
    return SIGN + "\n".join(lines)
