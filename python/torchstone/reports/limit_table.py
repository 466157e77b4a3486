"""The declared limits in short, and the operators that each reaches."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from torchstone.core.results import Limit, Record, Results
from torchstone.core.vocabulary import Outcome


def broadest_first(results: Results) -> list[Limit]:
    """The broadest of each kind lead, so that no kind can hide behind many of another."""
    ordered = sorted(results.limits, key=lambda limit: -limit.cases)
    leaders = {limit.kind: limit for limit in reversed(ordered)}
    return sorted(ordered, key=lambda limit: leaders[limit.kind] is not limit)


def tally(limits: Sequence[Limit]) -> str:
    """Such as `2 unclaimed, 1 waiver`."""
    kinds = sorted(Counter(limit.kind for limit in limits).items())
    return ", ".join(f"{n:,} {kind}{'s' * (n > 1 and kind in ('waiver', 'tolerance'))}" for kind, n in kinds)


def reached(results: Results) -> Iterator[tuple[Limit, list[Record]]]:
    """Each limit with its cases; one that holds for the whole run, such as `flush_to_zero`, has none."""
    unclaimed: defaultdict[str, list[Record]] = defaultdict(list)
    numbered: dict[str, defaultdict[int, list[Record]]] = {
        kind: defaultdict(list) for kind in ("waiver", "tolerance")
    }
    for record in results.cases:
        for reason in [record.reason or ""] if record.outcome is Outcome.UNCLAIMED else record.unclaimed:
            unclaimed[reason].append(record)
        for number in {waived.waiver for waived in record.waived}:
            numbered["waiver"][number].append(record)
        if record.tolerance is not None:
            numbered["tolerance"][record.tolerance].append(record)
    # Results list the waivers and the tolerances that took effect in the order of their numbers.
    queues = {kind: iter([groups[n] for n in sorted(groups)]) for kind, groups in numbered.items()}
    for limit in results.limits:
        if limit.kind in queues and limit.cases:
            yield limit, next(queues[limit.kind], [])
        else:
            yield limit, unclaimed[limit.text] if limit.kind == "unclaimed" else []
