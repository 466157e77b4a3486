"""The decorators that say which cases a test in `suites/` stands for.

A test's directory is its suite, and its name less `test_` is its axis. It may ask for the fixtures `op`,
`subject`, `dtype`, `device` and `expect`.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import TypedDict, TypeVar, Unpack

import torch

from torchstone.catalogue.family import Axis
from torchstone.catalogue.operator import Operator
from torchstone.core.vocabulary import Capability, Hardware, Level

_F = TypeVar("_F", bound=Callable[..., None])

Applies = Callable[[Operator, torch.dtype], bool]


@dataclass(frozen=True)
class Scope:
    """The cases that a test stands for."""

    #: None for a test that is about no operator.
    applies: Applies | None
    level: Level = Level.STANDARD
    smoke: Collection[torch.dtype] = ()
    prefer: Collection[torch.dtype] | None = None
    needs: Collection[Capability] = ()
    alone: bool = False
    accelerators_only: bool = False
    devices: Collection[str] | None = None
    timeout_factor: float = 1
    subjects: Callable[[], Iterable[str]] | None = None
    dtypes: Collection[torch.dtype] = ()
    if_batch_invariant: bool = False
    of_models: bool = False
    packed: bool = False

    @property
    def hardware(self) -> set[Hardware]:
        """Its class, as PyTorch has them. A test that takes whatever device it is given is `ACCELERATOR`."""
        return {Hardware(device.upper()) for device in self.devices or ["accelerator"]}

    def exists_on(self, device_type: str) -> bool:
        if self.devices is not None:
            return device_type in self.devices
        return device_type != "cpu" or not self.accelerators_only

    def __call__(self, test: _F) -> _F:
        vars(test)["scope"] = self
        return test


class Options(TypedDict, total=False):
    #: The lowest level that runs it, except that the dtypes in `smoke` run at every level.
    level: Level
    smoke: Collection[torch.dtype]
    #: One case for each operator, in the first of these dtypes that applies.
    prefer: Collection[torch.dtype] | None
    #: Without these capabilities, its cases are unclaimed.
    needs: Collection[Capability]
    #: It takes so much memory that no other case may run beside it.
    alone: bool
    accelerators_only: bool
    #: Only these device types have such cases.
    devices: Collection[str] | None
    #: A subcase may take so many times the timeout.
    timeout_factor: float
    #: Only the operators that the profile lists under `batch_invariant` have such cases.
    if_batch_invariant: bool
    #: Its cases are compiled together with those of other operators, in one graph.
    packed: bool


def operators(
    *, having: Axis | None = None, where: Applies | None = None, **options: Unpack[Options]
) -> Scope:
    """Make a test one case for each operator and dtype `where` it applies, `having` calls for that axis."""

    def applies(op: Operator, dtype: torch.dtype) -> bool:
        return (having is None or op.has(having, dtype)) and (where is None or where(op, dtype))

    return Scope(applies, **options)


def once(**options: Unpack[Options]) -> Scope:
    """Make a test a single case, `suite/axis`."""
    return Scope(None, **options)


def of_models(**options: Unpack[Options]) -> Scope:
    """Make a test one case, `suite/operator/dtype/model`, for what each model, the `subject`, calls."""
    return Scope(None, of_models=True, **options)


def each(
    subjects: Callable[[], Iterable[str]],
    dtypes: Collection[torch.dtype] = (torch.float32,),
    **options: Unpack[Options],
) -> Scope:
    """Make a test one case, `suite/subject/dtype/axis`, for each of `subjects()` and each dtype."""
    return Scope(None, subjects=subjects, dtypes=dtypes, **options)
