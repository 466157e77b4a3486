"""A `DataLoader` brings every batch to the device whole, and in order."""

import multiprocessing
import signal
from contextlib import contextmanager
from functools import partial

import numpy as np
from torch.utils.data import DataLoader, TensorDataset

from torchstone.judge import Capability, OracleKind, array, check_equal, check_true, once, tensor_of
from torchstone.support.child_processes import kill_and_join

ROWS, BATCH = np.arange(23 * 4099).reshape(23, 4099) % 101, 4


@contextmanager
def reaping():
    """Whatever goes wrong, no process is left, nor the handler with which the loader watches them."""
    before, handler = set(multiprocessing.active_children()), signal.getsignal(signal.SIGCHLD)
    started = set()
    try:
        yield lambda: started.update(set(multiprocessing.active_children()) - before)
    finally:
        signal.signal(signal.SIGCHLD, handler)
        kill_and_join(started | set(multiprocessing.active_children()) - before)


def load(device, dtype, workers, pinned, non_blocking):
    """Nothing is read before the end, so the loader reuses its memory while copies may be under way."""
    data = TensorDataset(tensor_of(array(ROWS, dtype).bits, dtype))
    # The workers are forks of a process in which the device is at work, as they are in training.
    context = "fork" if workers else None
    loader = DataLoader(data, BATCH, num_workers=workers, pin_memory=pinned, multiprocessing_context=context)
    batches, pins = [], []
    with reaping() as note_workers:
        for (batch,) in loader:
            note_workers()
            pins.append(pinned and batch.is_pinned())
            batches.append(batch.to(device.torch, non_blocking=non_blocking))
    yield check_true("there are six batches, on the device", [*map(device.holds, batches)] == [True] * 6)
    if pinned:
        yield check_true("each came from pinned memory", pins)
    for index, batch in enumerate(batches):
        wanted = array(ROWS[index * BATCH : (index + 1) * BATCH], dtype).data
        yield check_equal(f"batch {index} has its rows", batch, wanted)


@once()
def test_data_loader(device, dtype, expect):
    """Every batch arrives whole and in order, with or without workers, blocking copies and pinning."""
    for workers in (0, 2):
        ways = {"blocking": (False, False), "non-blocking": (False, True), "pinned": (True, True)}
        for name, (pinned, non_blocking) in ways.items():
            # The loader pins only for an accelerator, and never for MPS.
            if not (pinned and device.torch.type in ("cpu", "mps")):
                check = partial(load, device, dtype, workers, pinned, non_blocking)
                needs = [Capability.STREAMS] if non_blocking else []
                if pinned:
                    needs += [Capability.PINNED_MEMORY, Capability.ACCELERATOR_API]
                expect.that(
                    f"workers={workers}/{name}", check, OracleKind.INDEPENDENT, using=[dtype], needs=needs
                )
