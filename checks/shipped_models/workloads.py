"""The table of shipped models, and what their workloads share.

A workload builds its model, and enters `recording()` around the calls that are to be shipped.
"""

from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import torch
from torch.utils import _foreach_utils

WORKLOADS = {}


def ship(name, description, workload, *args, **kwargs):
    WORKLOADS[name] = description, partial(workload, *args, **kwargs)


@contextmanager
def meta_as_accelerator():
    """Optimizers and gradient clipping use foreach and fused kernels only on the devices in these lists."""
    from torch.optim import optimizer

    def devices():
        return ["meta"]

    with (
        patch.object(_foreach_utils, "_get_foreach_kernels_supported_devices", devices),
        patch.object(optimizer, "_get_foreach_kernels_supported_devices", devices),
        patch.object(optimizer, "_get_fused_kernels_supported_devices", devices),
    ):
        yield


def floats(*shape, dtype):
    return torch.empty(shape, dtype=dtype, device="meta")


def integers(*shape):
    return torch.zeros(shape, dtype=torch.int64, device="meta")


def adamw(parameters, **options):
    return torch.optim.AdamW(parameters, lr=3e-4, betas=(0.9, 0.95), weight_decay=0.1, **options)


def fused_adamw(parameters):
    return adamw(parameters, fused=True)


def sgd(parameters):
    return torch.optim.SGD(parameters, lr=0.1, momentum=0.9, weight_decay=1e-4)


def train(recording, model, loss, make_optimizer):
    """The second step, since the first also makes the optimizer's state."""
    optimizer = make_optimizer(model.train().parameters())

    def step():
        loss().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    step()
    with recording():
        step()
