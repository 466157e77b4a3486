"""What a generated program is made of."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torchstone.catalogue.operator import Operator
from torchstone.core.arrays import Array

_VARIABLE = re.compile(r"\b[xv]\d+\b")


class RejectedError(Exception):
    """The step is invalid, or PyTorch leaves its result open. The program is as it was."""


class SpoiledError(Exception):
    """The step was rejected after it had written to a tensor, so the program cannot go on."""


@dataclass(frozen=True, eq=False)
class Ref:
    """Stands among an operator's arguments for the value of some source: a tensor, or one of its sizes."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False)
class Step:
    #: The operator's, as a cause names it. It is empty for one that only gives a tensor another name.
    name: str
    #: The last of these binds `result`.
    lines: tuple[str, ...]
    #: The variables whose memory it changes.
    writes: tuple[str, ...] = ()
    #: For a step that computes, the call that its oracle is asked about. Any other only moves values.
    op: Operator | None = None
    arguments: tuple[tuple[Any, ...], Mapping[str, Any]] = ((), {})
    #: The results go to `writes`, as in `add_` and with `out=`.
    is_in_place: bool = False
    #: The variables that get its results. They are known once it has run.
    targets: tuple[str, ...] = ()
    is_sequence: bool = False

    @property
    def reads(self) -> list[str]:
        return list(dict.fromkeys(_VARIABLE.findall("\n".join(self.lines))))

    @property
    def source(self) -> list[str]:
        if self.lines[-1] == "result = None":
            return list(self.lines[:-1])
        bound = ", ".join(self.targets) + "," * (self.is_sequence and len(self.targets) == 1)
        return [*self.lines[:-1], f"{bound} = " * bool(bound) + self.lines[-1].removeprefix("result = ")]


@dataclass(frozen=True)
class Program:
    op: Operator
    inputs: Mapping[str, Array]
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    #: So many steps at the start, all views, are taken before the compiled function is called.
    outside: int = 0
