"""`torchstone baseline`: prints waivers for exactly the failures of a run, to append to its profile."""

import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator

from torchstone.core.errors import Exit
from torchstone.core.results import Failure
from torchstone.core.vocabulary import Symptom
from torchstone.profile import reader, writing
from torchstone.reports import loading, wording
from torchstone.reports.causes import Cause, causes

#: A wrong value may grow by this much before its waiver stops covering it.
_HEADROOM = 2
_MOST_IN_PATTERN = 1000


def main(given: Namespace) -> Exit:
    found = causes(loading.load(given.results))
    text = "".join(f"\n{block}\n" for cause in found for block in _blocks(cause))
    print(text, end="")
    print(f"{wording.counted(len(found), 'cause')}; read each reason before you keep it", file=sys.stderr)
    if len(text.encode()) > reader.MOST_BYTES:
        print("That is more than a profile can hold: claim fewer operators or dtypes first.", file=sys.stderr)
    return Exit.CONFORMANT


def _blocks(cause: Cause) -> Iterator[str]:
    """One waiver for each set of symptoms, so that no subcase may fail in a way in which it did not."""
    groups: defaultdict[tuple[Symptom, ...], dict[str, list[Failure]]] = defaultdict(dict)
    for record in sorted(cause.records, key=lambda record: record.id):
        subcases = defaultdict(list)
        for failure in record.failures:
            if failure.subcase and failure.symptom in reader.WAIVABLE:
                subcases[failure.subcase].append(failure)
            else:
                yield writing.comment(f"No waiver can cover {record.id}: {failure.message}")
        for failures in subcases.values():
            groups[tuple(sorted({x.symptom for x in failures}))].setdefault(record.id, []).extend(failures)

    reason = f"{cause.title}: {'; '.join(line.strip() for line in wording.failure(cause.example))}"[:400]
    for symptoms, cases in groups.items():
        names = {case_id: sorted({x.subcase for x in failures}) for case_id, failures in cases.items()}
        patterns = [
            f"{case_id}:{writing.alternatives(own[start : start + _MOST_IN_PATTERN])}"
            for case_id, own in names.items()
            for start in range(0, len(own), _MOST_IN_PATTERN)
        ]
        lines = ["[[waivers]]", writing.array("ids", patterns), writing.array("symptoms", symptoms)]
        excesses = [x.excess or 0 for own in cases.values() for x in own if x.symptom is Symptom.VALUE]
        if excesses and all(excesses):
            lines.append(f"max_excess = {_HEADROOM * max(excesses):.3g}")
        yield "\n".join([*lines, f"reason = {writing.string(reason)}"])
