"""Values as text that gives the same values when it is retyped. `repr` drops the sign of a NaN."""

import math
from typing import Any


def _is_negative_nan(x: float) -> bool:
    return math.isnan(x) and math.copysign(1, x) < 0


def literal(x: Any) -> str:
    """`repr(x)`, but with `-nan` for a NaN with the sign bit, in lists and tuples too."""
    if type(x) is list:
        return f"[{', '.join(map(literal, x))}]"
    if type(x) is tuple:
        return f"({', '.join(map(literal, x))}{',' * (len(x) == 1)})"
    if isinstance(x, complex) and (_is_negative_nan(x.real) or _is_negative_nan(x.imag)):
        return f"complex({literal(float(x.real))}, {literal(float(x.imag))})"
    return "-nan" if isinstance(x, float) and _is_negative_nan(x) else repr(x)
