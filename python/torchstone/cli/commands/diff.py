"""`torchstone diff`: fails if a case got worse from one run to the next, or if a claim shrank."""

from argparse import Namespace
from collections import defaultdict

from torchstone.core.errors import Exit, printable
from torchstone.core.results import seal_of
from torchstone.reports import changes, loading, wording
from torchstone.reports.assembly import profile_of

_MOST_IDS = 20


def main(given: Namespace) -> Exit:
    old, new = loading.load(given.old), loading.load(given.new)
    worse = defaultdict(list)
    for how, case_id in changes.regressions(old, new):
        worse[how].append(case_id)
    shrunk = list(changes.shrunken_claims(profile_of(old.contract), profile_of(new.contract)))
    if old.contract.strict_waivers and not new.contract.strict_waivers:
        shrunk.append("the waivers are no longer strict")
    if new.seal != seal_of(new) and (new.seal or old.seal):
        shrunk.append(f"{given.new} was changed after its run")

    lines = []
    for how, names in worse.items():
        lines += [f"Regression, {wording.counted(len(names), 'case')}: {how}"]
        lines += [f"  {name}" for name in names[:_MOST_IDS]]
        if len(names) > _MOST_IDS:
            lines.append("  …")
    lines += [f"Shrunk: {text}" for text in shrunk]
    if better := changes.improvements(old, new):
        lines += [f"Now passing, {wording.counted(len(better), 'case')}: {wording.some(better, 3)}"]
    if old.contract.digest != new.contract.digest:
        lines += [
            "The two runs had different suites. `torchstone verify` tells whether one had the true ones."
        ]
    for key in sorted(old.environment.keys() | new.environment.keys()):
        if (before := old.environment.get(key)) != (after := new.environment.get(key)):
            lines += [f"{key} was {before}, is {after}"]
    regressed = wording.counted(sum(map(len, worse.values())), "regression")
    lines += [f"Verdict: {old.verdict}, then {new.verdict}; {regressed}, {len(shrunk)} claims shrank"]
    print(*map(printable, lines), sep="\n")
    return Exit.NOT_CONFORMANT if worse or shrunk else Exit.CONFORMANT
