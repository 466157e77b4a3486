"""A case whose subcases are generator functions, which take the case and yield the results of `check_…`."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from torchstone.accuracy.expected import Expected, Mismatch, exact
from torchstone.core.dtypes import Values
from torchstone.core.vocabulary import Capability, OracleKind
from torchstone.judge.expect import Expect
from torchstone.judge.tensors import check_tensor

Checks = Iterable[Mismatch | None]


def is_claimed(
    expect: Expect,
    *,
    operator: str | None = None,
    using: Iterable[torch.dtype] = (),
    needs: Iterable[Capability] = (),
) -> bool:
    """Whether a part of the running subcase is inside the profile. One that is not is counted."""
    if reason := expect.claims.unclaimed_reason(operator=operator, using=using, needs=needs):
        expect.findings.unclaimed[reason] = expect.findings.unclaimed.get(reason, 0) + 1
    return not reason


class DeviceCase:
    def __init__(self, expect: Expect, subject: str, dtype: torch.dtype) -> None:
        self.expect, self.device, self.subject, self.dtype = expect, expect.device, subject, dtype

    def subcase(self, name: str, check: Callable[..., Checks], *args: Any, **options: Any) -> None:
        """Runs `check(self, *args)`. The options are those of `Expect.that`."""
        kind = options.pop("kind", OracleKind.INDEPENDENT)
        self.expect.that(name, lambda: check(self, *args), kind, **options)

    def tensor(self, values: Values) -> torch.Tensor:
        return self.device.tensor(values, self.dtype)

    def equal_to(self, values: Values) -> Expected:
        """Exactly these values in the case's dtype, except that a zero may have either sign."""
        return exact(values, self.dtype, signed_zeros=False)

    def check_dense(self, what: str, x: torch.Tensor, values: Values) -> Checks:
        return check_tensor(self.device, what, x, self.equal_to(values))
