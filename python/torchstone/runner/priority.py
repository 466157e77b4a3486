"""The order of a run with `--time-limit`: the cases that tell most for their time come first.

A case's place depends on that case alone, so a shard, a resumed run and `verify` all agree on the order.
"""

from collections.abc import Iterable

import torch

from torchstone.core import ids
from torchstone.core.results import COMBINATIONS, COMPILE, CONTROLS, MODELS
from torchstone.core.vocabulary import Level
from torchstone.operators.model_operators import MODEL_DTYPES, MODEL_OPERATORS
from torchstone.runner.plan import Case

#: By how many rounds an axis puts a case off. Any other takes some milliseconds, and counts 1.
_AXES = {
    "typical": 0,
    "call": 0,
    **dict.fromkeys(("double-backward", "forward-mode", "forward-over-backward", "double-forward"), 2),
    # These find the bugs that the others miss, but take ten to fifty times as long.
    COMBINATIONS: 2,
    **dict.fromkeys(("backward-sizes", "model-sizes", "backward-model-sizes", "large-matrices"), 3),
}
_DTYPES = dict.fromkeys((*MODEL_DTYPES, torch.int64, torch.bool), 1) | {torch.float32: 0, None: 0}
_OTHER_DTYPE, _OTHER_OPERATOR, _NO_OPERATOR, _SLOW_TEST = 3, 2, 2, 4


def _round(case: Case) -> int:
    test, dtype = case.test, _DTYPES.get(case.dtype, _OTHER_DTYPE)
    if test.suite == MODELS:
        return 1 + min(dtype, 1)
    if case.op is None:
        return dtype + (_NO_OPERATOR if test.scope.timeout_factor == 1 else _SLOW_TEST)
    if test.suite == COMPILE and not case.is_smoke:  # each costs as much as a hundred others
        return dtype + _SLOW_TEST + (0 if case.op_name in MODEL_OPERATORS else _OTHER_OPERATOR)
    axis = _AXES.get(test.axis, 1) + ((test.suite, test.axis) == ("gradients", COMBINATIONS))
    return axis + dtype + (0 if case.op_name in MODEL_OPERATORS else _OTHER_OPERATOR)


def most_telling_first(cases: Iterable[Case]) -> list[Case]:
    """Each round is shuffled by id, so that any part of it is spread over its operators and axes."""

    def place(case: Case) -> tuple[int, ...]:
        is_case, is_large = case.test.suite != CONTROLS, case.level is Level.FULL
        return is_case, case.test.scope.alone or case.alone, is_large, _round(case), ids.seed(case.id)

    return sorted(cases, key=place)
