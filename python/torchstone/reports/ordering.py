"""The order of operators and of dtypes in tables."""

import re

_DTYPES = ("float32", "bfloat16", "float16", "float64", "int64", "int32", "int16", "int8", "uint8", "bool")


def operator_key(name: str) -> tuple[bool, str, str]:
    """Alphabetical, but private names, special methods and properties such as `T` come last."""
    return not re.match("[a-z]", name), name.lower(), name


def dtype_key(name: str) -> tuple[int, str, int, str]:
    """Those that models use come first."""
    return (_DTYPES.index(name) if name in _DTYPES else len(_DTYPES)), name[:4], len(name), name
