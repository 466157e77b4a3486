"""Prints, as JSON, the modules that declare something of each operator: `python checks/declarations.py`."""

import inspect
import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from torchstone.catalogue import family, limitations, oracles, traits

FOUND: defaultdict[str, set[str]] = defaultdict(set)


def noting(declare: Callable[..., Any], first_name: int) -> Callable[..., Any]:
    def noted(*args: Any) -> Any:
        frame = inspect.currentframe()
        while frame.f_code.co_name != "<module>":
            frame = frame.f_back
        for name in args[first_name:]:
            FOUND[name].add(frame.f_globals["__name__"].removeprefix("torchstone.operators."))
        return declare(*args)

    return noted


if __name__ == "__main__":
    family.Family.register = noting(family.Family.register, 1)
    family.extra_calls = noting(family.extra_calls, 1)
    limitations.leave_out = noting(limitations.leave_out, 1)
    traits.describe = noting(traits.describe, 1)
    oracles.oracle = noting(oracles.oracle, 0)
    from torchstone.operators import catalogue, load_oracles

    load_oracles()
    print(json.dumps({name: sorted(FOUND[name] | FOUND[op.name]) for name, op in catalogue().items()}))
