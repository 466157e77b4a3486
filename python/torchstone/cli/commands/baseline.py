"""`torchstone baseline`: prints waivers for exactly the failures of a run, or a whole strict profile."""

import re
import shlex
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from torchstone.core import absence
from torchstone.core.errors import Exit, UsageError
from torchstone.core.extent import HEADROOM, Extent, total
from torchstone.core.results import Failure, Record
from torchstone.core.vocabulary import Symptom
from torchstone.profile import reader, writing
from torchstone.profile.waivers import WORSE
from torchstone.reports import loading, reruns, severity, wording
from torchstone.reports.bound_profile import bound_profile
from torchstone.reports.causes import Cause, causes, missing_title, without_missing

_MISSING = (
    "These are missing kernels, not wrong results. Leaving them unclaimed is shorter than waiving them."
)


@dataclass
class _Bug:
    """Failures with one symptom that one reason describes."""

    symptom: Symptom
    reason: str
    #: By case, and then by subcase.
    failures: dict[str, dict[str, list[Failure]]] = field(default_factory=dict)


def main(given: Namespace) -> Exit:
    results = loading.load(given.results)
    found = causes(results)
    wrong = without_missing(found)
    missing = found[len(wrong) :]
    blocks = list(bound_profile(results)) if given.bind else []
    blocks += [block for cause in wrong for block in _blocks(cause)]
    if missing:
        blocks += [writing.comment(_MISSING), *(block for cause in missing for block in _blocks(cause))]
    text = "".join(f"\n{block}\n" for block in blocks)
    print(text, end="")
    print(f"{wording.counted(len(wrong), 'cause')}; read each reason before you keep it", file=sys.stderr)
    if missing:
        cases = wording.counted(sum(len(cause.records) for cause in missing), "case")
        advice = (
            f"Write those, which `{shlex.join(reruns.todo(given.results))}` ranks, or leave them unclaimed."
        )
        print(f"The last waivers are for {cases} with only missing kernels. {advice}", file=sys.stderr)
    if given.bind and results.contract.selection.is_partial:
        print("The run was partial, so the profile serves only for the same selection.", file=sys.stderr)
    try:
        reader.parse(text.encode(), "<stdout>", names=False)
    except UsageError as error:
        print(f"No profile can hold that ({error}). Claim fewer operators or dtypes first.", file=sys.stderr)
    return Exit.CONFORMANT


def _blocks(cause: Cause) -> Iterator[str]:
    bugs: dict[object, _Bug] = {}
    for record in cause.records:
        for failure in record.failures:
            if not _is_waivable(failure):
                yield writing.comment(f"No waiver can cover {record.id}: {failure.message}")
        # A cause's title is that of its cases' worst failures.
        explained, worst = severity.explained(record), severity.worst(record)
        for kind, subcases in _kinds(record).items():
            first = next(iter(subcases.values()))[0]
            explanation = None
            if explained and any(x is explained for x in subcases.get(explained.subcase, ())):
                first, explanation = explained, record.explanation
            verb = "raises" if first.symptom is Symptom.RAISED else "is wrong"
            title = cause.title if first is worst else f"{record.op or record.id} {verb}"
            if absence.is_absent(first):
                title = missing_title(msgspec.structs.replace(record, failures=[first], missing=[]))
                key = title, first.symptom, ""
            elif explanation:
                key = title, first.symptom, _without_numbers("\n".join(explanation.conditions))
            else:
                key = title, first.symptom, f"{record.id.rpartition('/')[2]} {kind}"
            if key not in bugs:
                own = msgspec.structs.replace(first, message=first.message.partition(WORSE)[0])
                shown = msgspec.structs.replace(record, failures=[own], explanation=explanation)
                reason = f"{title}: {'; '.join(line.strip() for line in wording.failure(shown))}"
                bugs[key] = _Bug(first.symptom, reason[:400])
            bugs[key].failures.setdefault(record.id, {}).update(subcases)
    yield from map(_waiver, bugs.values())


def _is_waivable(failure: Failure) -> bool:
    return bool(failure.subcase) and failure.symptom in reader.WAIVABLE


def _without_numbers(text: str) -> str:
    return re.sub(r"\[[\d, ]*\]|\b0x\w+|\d[\d,.]*", "", text)


def _kinds(record: Record) -> dict[tuple[str, str, str], dict[str, list[Failure]]]:
    """A case's failures by subcase, apart where they are likely to be different bugs."""
    alike = defaultdict(list)
    for failure in filter(_is_waivable, record.failures):
        alike[failure.subcase, failure.symptom].append(failure)
    kinds: dict[tuple[str, str, str], dict[str, list[Failure]]] = defaultdict(dict)
    for (subcase, symptom), failures in alike.items():
        plain, _, variant = subcase.partition("@")
        # If the plain call does not fail this way, the layout or the form is to blame.
        needs_variant = bool(variant) and (plain, symptom) not in alike
        error = _without_numbers(failures[0].message) if symptom is Symptom.RAISED else ""
        kinds[symptom, "variant" if needs_variant else "plain", error][subcase] = failures
    return kinds


def _waiver(bug: _Bug) -> str:
    cases = sorted(bug.failures.items())
    patterns = [text for case_id, subcases in cases for text in writing.patterns(case_id, subcases)]
    lines = ["[[waivers]]", writing.array("ids", patterns), writing.array("symptoms", [bug.symptom])]
    failures = [x for _, subcases in cases for own in subcases.values() for x in own]
    is_measured = any(x.extent for x in failures)
    # Results of the first release have no extents, and this is all that they tell.
    if not is_measured and bug.symptom is Symptom.VALUE and all(x.excess for x in failures):
        lines.append(f"max_excess = {HEADROOM * max(x.excess or 0 for x in failures):.3g}")
    lines.append(f"reason = {writing.string(bug.reason)}")
    if is_measured:
        lines.append("[waivers.extents]")
        for case_id, subcases in cases:
            names: defaultdict[Extent, list[str]] = defaultdict(list)
            for name, own in sorted(subcases.items()):
                names[total(x.extent for x in own).with_headroom()].append(name)
            lines += [
                f"{writing.string(text)} = {writing.numbers(msgspec.to_builtins(extent))}"
                for extent, alike in names.items()
                for text in writing.patterns(case_id, alike)
            ]
    return "\n".join(lines)
