"""A verdict for each model whose recorded calls a run replayed."""

from collections import Counter, defaultdict
from enum import StrEnum
from typing import NamedTuple

from torchstone.core import absence
from torchstone.core.results import MODELS, Record, Results
from torchstone.core.vocabulary import Level, Outcome

_WORST_FIRST = ("wrong", "missing kernels", "unverified", "passes with limits", "passes")


class Scope(StrEnum):
    """Which of a model's calls were replayed."""

    ALL = "all"
    #: The cheap ones, as in `standard`.
    SLICE = "slice"
    #: Those that a selection, a shard, a time limit or an early end left.
    SELECTED = "selected"


class ModelVerdict(NamedTuple):
    model: str
    #: `wrong`, `missing kernels`, `unverified`, `passes with limits` or `passes`.
    verdict: str
    #: How many of its cases gave each result: an outcome, or `missing`.
    cases: dict[str, int]
    #: How many of its calls ran at less than their real size.
    cut_down: int
    scope: Scope


def model_of(record: Record) -> str | None:
    """The last part of `models/operator/dtype/model`."""
    return record.id.rpartition("/")[2] if record.suite == MODELS else None


def is_narrowed(results: Results) -> bool:
    """Whether cases may be absent from a suite that ran."""
    chosen = results.contract.selection
    is_shard = chosen.shard and chosen.shard[1] > 1
    is_cut_short = chosen.time_limit or results.not_run
    return bool(chosen.ops or chosen.dtypes or chosen.cases or chosen.hardware or is_shard or is_cut_short)


def _scope(results: Results) -> Scope:
    if is_narrowed(results):
        return Scope.SELECTED
    selection = results.contract.selection
    return Scope.ALL if selection.models or selection.level is Level.FULL else Scope.SLICE


def model_verdicts(results: Results) -> list[ModelVerdict]:
    """The worst come first."""
    by_model = defaultdict(list)
    for record in results.cases:
        if model := model_of(record):
            by_model[model].append(record)
    found = [_verdict(model, records, _scope(results)) for model, records in by_model.items()]
    return sorted(found, key=lambda x: (_WORST_FIRST.index(x.verdict), x.model))


def _verdict(model: str, records: list[Record], scope: Scope) -> ModelVerdict:
    cases = Counter("missing" if absence.is_only_missing(x) else x.outcome.value for x in records)
    if any(x.outcome.fails_run and not absence.is_only_missing(x) for x in records):
        verdict = "wrong"
    elif cases["missing"]:
        verdict = "missing kernels"
    elif not cases[Outcome.PASSED]:
        verdict = "unverified"
    elif len(cases) > 1 or any(x.unclaimed or x.tolerance is not None for x in records):
        verdict = "passes with limits"
    else:
        verdict = "passes"
    return ModelVerdict(model, verdict, dict(sorted(cases.items())), sum(x.cut_down for x in records), scope)
