"""What an operator's cases leave out, and why. `torchstone list` prints it, and a page of docs has it."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass

import torch

from torchstone.core import dtypes

NOT_WRITTEN = "not written yet"
SAVES_TIME = "to save time, since kernels mostly treat these alike"


@dataclass(frozen=True)
class Limitation:
    """Without a `part`, the cases do not exist. With one, the family itself asks `covers` and omits it."""

    #: An axis (`sizes`), a suite (`gradients`) or a form (`method`, `inplace`, `out`); or several.
    what: str | tuple[str, ...]
    reason: str
    _: KW_ONLY
    #: The calls that are left out, where others remain: "lengths above 4097".
    part: str = ""
    only_in: Collection[torch.dtype] = dtypes.ALL
    except_in: Collection[torch.dtype] = ()

    @property
    def axes(self) -> tuple[str, ...]:
        return (self.what,) if isinstance(self.what, str) else self.what

    def covers(self, dtype: torch.dtype) -> bool:
        return dtype in self.only_in and dtype not in self.except_in

    def text(self, supported: Collection[torch.dtype]) -> str:
        """The calls, the dtypes and the reason, for an operator that has these dtypes."""
        lost = [dtypes.name_of(dtype) for dtype in supported if self.covers(dtype)]
        kept = [dtypes.name_of(dtype) for dtype in supported if not self.covers(dtype)]
        where = f"in {', '.join(lost)}" if len(lost) <= len(kept) else f"except in {', '.join(kept)}"
        scope = ", ".join(filter(None, [self.part, where if kept else ""]))
        return f"{scope}: {self.reason}" if scope else self.reason


LIMITATIONS: defaultdict[str, list[Limitation]] = defaultdict(list)


def leave_out(limitation: Limitation, *names: str) -> None:
    """Gives these operators a limitation beyond those of their family."""
    for name in names:
        LIMITATIONS[name].append(limitation)
