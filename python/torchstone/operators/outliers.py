"""What is expected of a call with a NaN or wide integers among ordinary operands."""

import numpy as np

from torchstone.accuracy.expected import Expected, Reference
from torchstone.catalogue.calls import Call
from torchstone.core.arrays import leaves, map_leaves
from torchstone.operators.references import reference


def keeping_nan(call: Call) -> Reference:
    """Where a rounded result has NaN, only that is judged: other axes judge its finite elements."""
    answer = reference(call)

    def is_spoiled(x: object) -> bool:
        return isinstance(x, Expected) and not x.is_exact and bool((np.isnan(x.values) > x.unspecified).any())

    if not any(map(is_spoiled, leaves(answer.result))):
        return answer
    result = map_leaves(
        lambda x: x.unspecified_where(~np.isnan(x.values)) if is_spoiled(x) else x, answer.result
    )
    return Reference(result, answer.kind, answer.updates)
