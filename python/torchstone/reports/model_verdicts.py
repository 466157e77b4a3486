"""A verdict for each model whose recorded calls a run replayed."""

from collections import Counter, defaultdict
from typing import NamedTuple

from torchstone.core import absence
from torchstone.core.results import MODELS, Record, Results
from torchstone.core.vocabulary import Outcome


class ModelVerdict(NamedTuple):
    model: str
    #: `wrong`, `missing kernels`, `unverified`, `passes with limits` or `passes`.
    verdict: str
    #: How many of its cases gave each result: an outcome, or `missing`.
    cases: dict[str, int]
    #: How many of its calls ran at less than their real size.
    cut_down: int


def model_of(record: Record) -> str | None:
    """The last part of `models/operator/dtype/model`."""
    return record.id.rpartition("/")[2] if record.suite == MODELS else None


def model_verdicts(results: Results) -> list[ModelVerdict]:
    by_model = defaultdict(list)
    for record in results.cases:
        if model := model_of(record):
            by_model[model].append(record)
    return [_verdict(model, records) for model, records in sorted(by_model.items())]


def _verdict(model: str, records: list[Record]) -> ModelVerdict:
    cases = Counter("missing" if absence.is_only_missing(x) else x.outcome.value for x in records)
    if any(x.outcome.fails_run and not absence.is_only_missing(x) for x in records):
        verdict = "wrong"
    elif cases["missing"]:
        verdict = "missing kernels"
    elif not cases[Outcome.PASSED]:
        verdict = "unverified"
    elif len(cases) > 1 or any(x.unclaimed for x in records):
        verdict = "passes with limits"
    else:
        verdict = "passes"
    return ModelVerdict(model, verdict, dict(sorted(cases.items())), sum(x.cut_down for x in records))
