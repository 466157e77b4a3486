"""What a profile claims, and the reason for whatever it does not."""

from collections.abc import Iterable
from functools import cached_property

import torch

from torchstone.core import dtypes
from torchstone.core.vocabulary import Capability
from torchstone.profile.model import Profile, parse_size


class Claims:
    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.disclaimed = frozenset(name for name, claimed in profile.capabilities.items() if not claimed)
        self.dtypes = frozenset(dtypes.ALL if profile.dtypes is None else map(dtypes.parse, profile.dtypes))
        self._operators = None if profile.operators is None else frozenset(profile.operators)
        self._limit = profile.memory_limit
        #: The memory limit in bytes.
        self.memory = None if profile.memory_limit is None else parse_size(profile.memory_limit)
        #: Whether a single call can be outside the profile.
        self.limit_calls = bool(self.disclaimed or profile.dtypes is not None or self.memory)

    @cached_property
    def probe_dtype(self) -> torch.dtype:
        """A claimed dtype for checks that are not about dtypes."""
        order = (torch.float32, *dtypes.FLOATS, *reversed(dtypes.SIGNED), *dtypes.ALL)
        return next((dtype for dtype in order if dtype in self.dtypes), torch.float32)

    @staticmethod
    def needed(using: Iterable[torch.dtype], needs: Iterable[Capability]) -> set[Capability]:
        """`needs`, and the capabilities that these dtypes take."""
        return {*needs, *(Capability.FLOAT8 for dtype in using if dtype in dtypes.FLOAT8)}

    def unclaimed_reason(
        self,
        *,
        operator: str | None = None,
        using: Iterable[torch.dtype] = (),
        needs: Iterable[Capability] = (),
        memory: int = 0,
    ) -> str | None:
        """Why something with these demands is outside the profile; None if it is inside."""
        if operator and self._operators is not None and operator not in self._operators:
            return "the operator is not claimed"
        using = tuple(using)
        for dtype in using:
            if dtype not in self.dtypes:
                return f"{dtypes.name_of(dtype)} is not claimed"
        if self.disclaimed and (missing := self.disclaimed & self.needed(using, needs)):
            return f"the capability {min(missing)} is not claimed"
        if self.memory is not None and memory > self.memory:
            return f"it needs more memory than the limit of {self._limit}"
        return None
