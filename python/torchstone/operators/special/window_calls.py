"""The windows of `torch.signal.windows`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from torchstone.operators import DEVICE, Call, Calls, Draw, Family, Limitation, Operator, sizes


def _call(length: int, dtype: torch.dtype | None, keywords: dict[str, Any]) -> Call:
    label = "/".join([f"n={length}", *(f"{key}={value}" for key, value in keywords.items())])
    return Call(label, length, dtype=dtype, device=DEVICE, **keywords)


@dataclass(frozen=True)
class Window(Family):
    #: Sets of its own keywords. The first is given wherever only one is.
    keywords: Sequence[dict[str, Any]] = ({},)
    invalid: Sequence[dict[str, Any]] = ()

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield Limitation(("values", "outliers", "layouts", "batched"), "it has no tensor operand")

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        first, *others = self.keywords
        for keywords in (first, first | {"sym": False}, *others):
            yield _call(201, dtype, keywords)
        yield _call(38, None if dtype == torch.float32 else dtype, first)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        first = self.keywords[0]
        for length in (0, *sizes.TAILS):
            for sym in (True, False):
                yield _call(length, dtype, first | {"sym": sym})
        for length in sizes.THRESHOLDS:
            widened = {key: length / 5 if key in ("tau", "std") else value for key, value in first.items()}
            yield _call(length, dtype, widened | {"sym": length % 2 == 1})

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield _call(-1, dtype, self.keywords[0])
        yield _call(5, torch.int64, self.keywords[0]).variant("int64")
        for keywords in self.invalid:
            yield _call(5, dtype, keywords)


_WINDOWS = {
    **dict.fromkeys(("bartlett", "blackman", "cosine", "hamming", "hann", "nuttall"), Window()),
    "exponential": Window(
        [{"tau": 27.5}, {}, {"tau": 40.0, "center": 11.5, "sym": False}],
        invalid=[{"tau": 0.0}, {"center": 1.0}],
    ),
    "gaussian": Window([{"std": 31.5}, {}], invalid=[{"std": 0.0}]),
    "general_cosine": Window([{"a": [0.4, 0.35, 0.2, 0.05]}, {"a": [1.5]}], invalid=[{"a": []}]),
    "general_hamming": Window([{"alpha": 0.7}, {}]),
    "kaiser": Window([{"beta": 5.5}, {}, {"beta": 0.0}], invalid=[{"beta": -1.0}]),
}
for _name, _window in _WINDOWS.items():
    _window.register(f"signal.windows.{_name}")
