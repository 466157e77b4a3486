"""What a fork server imports, so that a worker for a vendor's device starts in the time of a fork.

Importing OpInfo asks the GPUs what they can do, after which no fork can use them. Here they are hidden
from it. That changes only its lists of dtypes, and those that count are the supervisor's.
"""

from contextlib import ExitStack
from unittest.mock import patch

import torch

with ExitStack() as hidden:
    for module in (torch.cuda, torch.xpu, torch.accelerator):
        hidden.enter_context(patch.object(module, "is_available", lambda: False))
        hidden.enter_context(patch.object(module, "device_count", lambda: 0))
    from torchstone.runner import plan, worker

    plan.tests()
    worker.preload()
