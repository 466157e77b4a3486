"""Each way to wait for a stream really waits. A device that does all work at once passes too."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import torch
from torch import accelerator

from torchstone.judge import Capability, check_equal, check_true, once
from torchstone.support.cases import is_claimed

STREAMS = [Capability.ACCELERATOR_API, Capability.STREAMS]
#: A stream is kept busy with work in place.
BUSY = [Capability.INPLACE]
on_streams = once(needs=STREAMS + BUSY, accelerators_only=True)

#: Enough work that a GPU is still at it when the host goes on.
ELEMENTS, STEPS = 2**20, 48


@contextmanager
def counting(device, dtype):
    """A new stream, and a tensor of zeros that it is busy counting up to `STEPS`."""
    with accelerator.device_index(device.torch.index):
        side, x = torch.Stream(device.torch), device.tensor(np.zeros(ELEMENTS), dtype)
        accelerator.synchronize()
        count(side, x)
        try:
            yield side, x
        finally:
            side.synchronize()


def count(stream, x):
    with stream:
        for _ in range(STEPS):
            x.add_(1)


def recorded(stream, **options):
    event = torch.Event(stream.device, **options)
    event.record(stream)
    return event


@once(needs=STREAMS, accelerators_only=True)
def test_current_stream(device, dtype, expect):
    """A stream's context makes it current in one thread only, and work on a stream stays in order."""

    def current():
        return accelerator.current_stream(device.torch.index)

    @expect.subcase
    def context():
        before, side = current(), torch.Stream(device.torch)
        with side:
            yield check_true("a stream's context makes it current", current() == side)
            if is_claimed(expect, needs=[Capability.THREADS]):
                with ThreadPoolExecutor(1) as pool:
                    yield check_true("but not in another thread", pool.submit(current).result() == before)
        yield check_true("and then restores the one before", current() == before)

    def order():
        with counting(device, dtype) as (side, x), side:
            yield check_equal("work follows earlier work on its stream", x + x, 2 * STEPS)

    def read_back():
        with counting(device, dtype) as (side, x), side:
            yield check_equal("a copy to the host follows earlier work on its stream", x, STEPS)

    expect.subcase(order, needs=BUSY)
    expect.subcase(read_back, needs=BUSY)


@on_streams
def test_stream_waits(device, dtype, expect):
    """A stream that waits for another, or for its event, sees that work done, without the host's help."""

    @expect.subcase
    def wait_stream():
        with counting(device, dtype) as (side, x):
            accelerator.current_stream().wait_stream(side)
            yield check_equal("the work is done", x + x, 2 * STEPS)

    @expect.subcase
    def wait_event():
        with counting(device, dtype) as (side, x), torch.Stream(device.torch) as third:
            third.wait_event(recorded(side))
            yield check_equal("the work is done", x + x, 2 * STEPS)

    @expect.subcase
    def recorded_again():
        with counting(device, dtype) as (side, x):
            event = recorded(side)
            count(side, x)
            event.record(side)
            event.wait(accelerator.current_stream())
            yield check_equal("an event stands for its last record", x, 2 * STEPS)

    @expect.subcase
    def record_stream():
        with counting(device, dtype) as (side, x):
            step = device.tensor(np.ones(ELEMENTS), dtype)
            side.wait_stream(accelerator.current_stream())
            with side:
                x.add_(step)
            step.record_stream(side)
            del step
            torch.full_like(x, 9)
            side.synchronize()
            yield check_equal("memory that the stream will read is not given out before", x, STEPS + 1)


@on_streams
def test_host_waits(device, dtype, expect):
    """After the host has waited, or has been told that the work is done, any stream sees it."""

    def poll(waitable):
        while not waitable.query():
            pass

    ways = {
        "stream": lambda side: side.synchronize(),
        "event": lambda side: recorded(side).synchronize(),
        "device": lambda side: accelerator.synchronize(),
        "stream_query": poll,
        "event_query": lambda side: poll(recorded(side)),
    }
    for name, wait in ways.items():

        def check(wait=wait):
            with counting(device, dtype) as (side, x):
                wait(side)
                yield check_equal("the work is done", x, STEPS)

        expect.subcase(check, name)

    @expect.subcase
    def elapsed_time():
        with counting(device, dtype) as (side, x):
            start = recorded(side, enable_timing=True)
            count(side, x)
            end = recorded(side, enable_timing=True)
            end.synchronize()
            yield check_true("time does not run backwards", start.elapsed_time(end) >= 0)


@on_streams
def test_non_blocking(device, dtype, expect):
    """A non-blocking copy has its source's values, even if the source is then changed or freed.

    From pageable memory it takes the values at the call, however busy the stream is.
    """

    @expect.subcase
    def source_changed():
        with counting(device, dtype) as (side, _), side:
            source = torch.full((ELEMENTS,), 7, dtype=dtype)
            copy = source.to(device.torch, non_blocking=True)
            source.zero_()
            yield check_equal("the copy has the old values", copy, 7)

    @expect.subcase
    def source_freed():
        with counting(device, dtype) as (side, _), side:
            copies = [
                torch.full((4099,), n, dtype=dtype).to(device.torch, non_blocking=True) for n in range(8)
            ]
            yield from (check_equal("each copy has its values", copy, n) for n, copy in enumerate(copies))

    @expect.subcase
    def to_host():
        with counting(device, dtype) as (side, x), side:
            copy = x.to("cpu", non_blocking=True)
            side.synchronize()
            yield check_equal("it has arrived once the stream is done", copy, STEPS)

    @expect.subcase
    def device_source_reused():
        with counting(device, dtype) as (side, x), side:
            copies = [(x + n).to("cpu", non_blocking=True) for n in range(4)]
            copies.append(x.to("cpu", non_blocking=True))
            x.zero_()
            side.synchronize()
            for copy, added in zip(copies, (0, 1, 2, 3, 0), strict=True):
                yield check_equal("later work on the stream does not reach the copy", copy, STEPS + added)

    def pinned_source_freed():
        with counting(device, dtype) as (side, _), side:
            copies = [
                torch.full((4099,), n, dtype=dtype).pin_memory().to(device.torch, non_blocking=True)
                for n in range(8)
            ]
            yield from (
                check_equal("pinned memory is not reused early", copy, n) for n, copy in enumerate(copies)
            )

    expect.subcase(pinned_source_freed, needs=[Capability.PINNED_MEMORY])


@once(needs=[Capability.ACCELERATOR_API, Capability.PINNED_MEMORY], accelerators_only=True)
def test_pinned_memory(device, dtype, expect):
    """Pinned tensors say that they are, and carry values to the device and back."""
    values = np.arange(4099) % 11

    @expect.subcase
    def round_trip():
        pageable = torch.from_numpy(values).to(dtype)
        source, target = pageable.pin_memory(), torch.empty(4099, dtype=dtype, pin_memory=True)
        yield check_true("pinned memory says so", source.is_pinned() and target.is_pinned())
        yield check_true("other memory does not", not pageable.is_pinned())
        later = is_claimed(expect, needs=[Capability.STREAMS])
        target.copy_(source.to(device.torch, non_blocking=later), non_blocking=later)
        accelerator.synchronize(device.torch.index)
        yield check_equal("the values come back", target, values)
