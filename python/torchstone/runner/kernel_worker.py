"""What a worker of `torchstone check` does besides: it loads the kernel, and keeps the reference apart."""

from contextlib import suppress
from typing import Any

from torchstone.core.errors import UnverifiedError, UsageError
from torchstone.core.kernel import Kernel
from torchstone.judge.findings import Findings
from torchstone.kernels.opening import imported, subject_of
from torchstone.kernels.subject import Subject
from torchstone.runner.overrides import stock
from torchstone.runner.protocol import BAD_KERNEL

_UNREACHED = "the function is PyTorch's own, and no call reached an override"


def import_reference(kernel: Kernel | None) -> None:
    """Before the twin is forked, so that it can compute the reference if PyTorch gets overridden."""
    module = (kernel.reference or "").partition(":")[0] if kernel else ""
    if not kernel or not kernel.reference or module == kernel.function.partition(":")[0]:
        return
    with suppress(UsageError):  # it may need the backend; if not, the error comes again
        imported(kernel.reference)
    if name := next(stock().replaced(), None):
        raise UnverifiedError(
            f"{BAD_KERNEL}importing {module} overrides {name}; put the reference in a module that does not"
        )


def import_parts(kernel: Kernel | None) -> list[Any]:
    paths = (kernel.function, kernel.reference, kernel.example) if kernel else ()
    try:
        return [imported(path) for path in paths if path]
    except UsageError as error:
        raise UnverifiedError(f"{BAD_KERNEL}{error}") from error


def open_subject(kernel: Kernel, parts: list[Any]) -> Subject:
    try:
        return subject_of(kernel, *parts)
    except UsageError as error:
        raise UnverifiedError(f"{BAD_KERNEL}{error}") from error


def require_an_override(kernel: Kernel, findings: Findings) -> None:
    """For `check torch:softmax --import my_overrides`, where a pass may be PyTorch's and not the user's."""
    is_pytorchs = kernel.function.partition(":")[0].partition(".")[0] == "torch"
    if is_pytorchs and findings.checks and not findings.overrides:
        findings.checks, findings.unverified = 0, {_UNREACHED: len(findings.ran)}
        findings.oracles.clear()
