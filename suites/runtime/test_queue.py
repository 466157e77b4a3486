"""Results are right when the host runs far ahead of the device."""

from functools import partial

import numpy as np
import torch
from torch import accelerator

from torchstone.judge import Capability, OracleKind, check_equal, once

#: A few thousand launches, which is more than a driver's queue holds.
ROUNDS = 240
START, ORDER, BINS = np.arange(64) % 13, np.arange(64) * 27 % 64, np.arange(64) % 16


def advance(x, totals, order, bins):
    """Every value stays a whole number below 100. Each temporary dies while work on it may be pending."""
    y = x.index_select(0, order)
    y = torch.where(y > 6, y - 7, y + 5)
    return torch.cat([y[1:], y[:1]]).mul(3).remainder(13), totals.remainder(13).index_add(0, bins, y)


def expected():
    x, totals = START, np.zeros(16)
    for _ in range(ROUNDS):
        y = np.where(x[ORDER] > 6, x[ORDER] - 7, x[ORDER] + 5)
        x, totals = np.roll(y, -1) * 3 % 13, totals % 13 + np.bincount(BINS, y)
    return x, totals


def stays_right(device, dtype, afterwards):
    state = device.tensor(START, dtype), device.tensor(np.zeros(16), dtype)
    indices = device.tensor(ORDER, torch.int64), device.tensor(BINS, torch.int64)
    for _ in range(ROUNDS):
        state = advance(*state, *indices)
    afterwards()
    for found, values in zip(state, expected(), strict=True):
        yield check_equal(f"the results of {ROUNDS} rounds are right", found, values)


@once(needs=[Capability.VIEWS], accelerators_only=True)
def test_long_queue(device, dtype, expect):
    """Thousands of launches with no wait between them give right results, also if the cache is emptied."""
    check, using = partial(stays_right, device, dtype), [torch.int64, torch.bool]
    endings = {
        "read": (lambda: None, []),
        "empty-cache": (accelerator.empty_cache, [Capability.ACCELERATOR_API, Capability.MEMORY_STATS]),
    }
    for name, (afterwards, needs) in endings.items():
        expect.that(name, partial(check, afterwards), OracleKind.INDEPENDENT, using=using, needs=needs)
