"""What a fork server imports, so that a worker for a vendor's device starts in the time of a fork.

Importing OpInfo asks the GPUs what they can do, after which no fork can use them. Here they are hidden
from it. That changes only its lists of dtypes, and those that count are the supervisor's.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from unittest.mock import patch

import torch


@contextmanager
def _answering(module: ModuleType, name: str, answer: object) -> Iterator[None]:
    """A module that keeps the function as it is imported, as Dynamo does, gets true answers afterwards."""
    real, is_over = getattr(module, name), False
    with patch.object(module, name, lambda: real() if is_over else answer):
        yield
    is_over = True


with ExitStack() as hidden:
    for vendor in (torch.cuda, torch.xpu, torch.accelerator):
        hidden.enter_context(_answering(vendor, "is_available", False))
        hidden.enter_context(_answering(vendor, "device_count", 0))
    from torchstone.runner import plan, worker

    plan.tests()
    worker.preload()
