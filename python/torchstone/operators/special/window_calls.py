"""The windows of `torch.signal.windows`."""

from typing import Any

import torch

from torchstone.operators import DEVICE, TAILS, THRESHOLDS, Call, Calls, Draw, Operator, calls, old_describe

#: Each window's own keywords. The first set is given wherever only one is.
_PARAMETERS: dict[str, list[dict[str, Any]]] = {
    **{name: [{}] for name in ("bartlett", "blackman", "cosine", "hamming", "hann", "nuttall")},
    "exponential": [{"tau": 27.5}, {}, {"tau": 40.0, "center": 11.5, "sym": False}],
    "gaussian": [{"std": 31.5}, {}],
    "general_cosine": [{"a": [0.4, 0.35, 0.2, 0.05]}, {"a": [1.5]}],
    "general_hamming": [{"alpha": 0.7}, {}],
    "kaiser": [{"beta": 5.5}, {}, {"beta": 0.0}],
}
_INVALID: dict[str, list[dict[str, Any]]] = {
    "exponential": [{"tau": 0.0}, {"center": 1.0}],
    "gaussian": [{"std": 0.0}],
    "general_cosine": [{"a": []}],
    "kaiser": [{"beta": -1.0}],
}
WINDOWS = [f"signal.windows.{name}" for name in _PARAMETERS]

old_describe(*WINDOWS, without={"layouts": "it has no tensor operand"})


def _kind(op: Operator) -> str:
    return op.name.rpartition(".")[2]


def _call(length: int, dtype: torch.dtype | None, keywords: dict[str, Any]) -> Call:
    label = "/".join([f"n={length}", *(f"{key}={value}" for key, value in keywords.items())])
    return Call(label, length, dtype=dtype, device=DEVICE, **keywords)


@calls("typical", *WINDOWS)
def typical(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    first, *others = _PARAMETERS[_kind(op)]
    for keywords in (first, first | {"sym": False}, *others):
        yield _call(201, dtype, keywords)
    yield _call(38, None if dtype == torch.float32 else dtype, first)


@calls("sizes", *WINDOWS)
def sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    first = _PARAMETERS[_kind(op)][0]
    for length in (0, *TAILS):
        for sym in (True, False):
            yield _call(length, dtype, first | {"sym": sym})
    for length in THRESHOLDS:
        widened = {key: length / 5 if key in ("tau", "std") else value for key, value in first.items()}
        yield _call(length, dtype, widened | {"sym": length % 2 == 1})


@calls("errors", *WINDOWS)
def errors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    first = _PARAMETERS[_kind(op)][0]
    yield _call(-1, dtype, first)
    yield _call(5, torch.int64, first).variant("int64")
    for keywords in _INVALID.get(_kind(op), ()):
        yield _call(5, dtype, keywords)
