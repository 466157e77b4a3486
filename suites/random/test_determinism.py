"""What `torch.use_deterministic_algorithms` promises."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch.nn import functional as F

from torchstone.judge import (
    Capability,
    Draw,
    OracleKind,
    bits_of,
    check_equal,
    check_tensor,
    check_true,
    dotted,
    dtypes,
    once,
    read,
    summed,
)

#: Many blocks of threads contend for each bin, with terms whose sum depends on their order.
TERMS, BINS, WIDTH, RUNS = 2**14 + 3, 131, 5, 4


@contextmanager
def deterministic(warn_only=False):
    torch.use_deterministic_algorithms(True, warn_only=warn_only)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def repeats(compute, judge):
    """With `warn_only` the call works. Without, it is refused or gives the same bits every time."""
    with deterministic(warn_only=True):
        yield from judge(compute())
    with deterministic():
        try:
            first = compute()
        except RuntimeError:
            return
        yield from judge(first)
        others = {bits_of(compute()).tobytes() for _ in range(RUNS - 1)}
        yield check_true("each run gives the same bits", others == {bits_of(first).tobytes()})


def binned(index, terms, bins):
    """The sums of the rows of `terms`, by `index`."""
    total, magnitude, count = np.zeros((3, bins, *terms.shape[1:]))
    for target, values in ((total, terms), (magnitude, np.abs(terms)), (count, 1)):
        np.add.at(target, index, values)
    return summed(total, magnitude, count + 1, torch.float32)


class Sums:
    """Subcases whose result is a sum in float32, and their operands."""

    def __init__(self, expect, index):
        self.expect, self.device, self.index = expect, expect.device, index

    def tensor(self, values):
        return self.device.tensor(values, torch.float32)

    def zeros(self, *shape):
        return self.tensor(np.zeros(shape or (BINS, WIDTH)))

    def places(self):
        return self.device.tensor(self.index, torch.int64)

    def places_2d(self):
        return self.device.tensor(np.broadcast_to(self.index[:, None], (TERMS, WIDTH)), torch.int64)

    def forward(self, label, compute, expected, needs=()):
        check = partial(repeats, compute, partial(check_tensor, self.device, "the result", expected=expected))
        self.expect.that(
            label, check, OracleKind.INDEPENDENT, using=[torch.float32, torch.int64], needs=needs
        )

    def backward(self, label, function, incoming, expected):
        def gradient():
            x = self.zeros(*expected.shape).requires_grad_()
            return torch.autograd.grad(function(x), x, self.tensor(incoming))[0]

        self.forward(f"{label}@backward", gradient, expected, [Capability.BACKWARD])

    def backward_1d(self, label, function, line, sources):
        """`function` copies the element `sources[i]` of a line to each place i."""
        part = line[: len(sources)]
        self.backward(label, lambda x: function(x.view(1, 1, -1)).view(-1), part, binned(sources, part, BINS))


@once(needs=[Capability.DETERMINISM])
def test_deterministic_sums(expect):
    """A sum whose order matters is right, and is either refused or has the same bits in every run."""
    draw = Draw("determinism")
    index, terms = draw.indices(TERMS, BINS).data, draw.magnitudes((TERMS, WIDTH), torch.float32, -6, 6).data
    sums, line = Sums(expect, index), terms[:, 0]
    real, zeros, places, places_2d = sums.tensor, sums.zeros, sums.places, sums.places_2d

    rows, column = binned(index, terms, BINS), binned(index, line, BINS)
    sums.forward("index_add", lambda: zeros().index_add(0, places(), real(terms)), rows)
    sums.forward("index_put", lambda: zeros().index_put((places(),), real(terms), accumulate=True), rows)
    sums.forward("scatter_add", lambda: zeros().scatter_add(0, places_2d(), real(terms)), rows)
    sums.forward("scatter_add-1d", lambda: zeros(BINS).scatter_add(0, places(), real(line)), column)
    sums.forward("scatter_reduce", lambda: zeros().scatter_reduce(0, places_2d(), real(terms), "sum"), rows)
    sums.forward("put", lambda: zeros(BINS).put(places(), real(line), accumulate=True), column)
    sums.forward("bincount", lambda: torch.bincount(places(), real(line), BINS), column)

    totals = summed(terms.sum(0), np.abs(terms).sum(0), TERMS, torch.float32)
    running = summed(line.cumsum(), np.abs(line).cumsum(), 1 + np.arange(TERMS), torch.float32)
    square = dotted(terms.T @ terms, np.abs(terms.T) @ np.abs(terms), TERMS, torch.float32)
    sums.forward("sum", lambda: real(terms).sum(0), totals)
    sums.forward("cumsum", lambda: real(line).cumsum(0), running)
    sums.forward("mm", lambda: real(terms.T) @ real(terms), square)

    sums.backward("index", lambda x: x[places()], terms, rows)
    sums.backward("index_select", lambda x: x.index_select(0, places()), terms, rows)
    sums.backward("gather", lambda x: x.gather(0, places_2d()), terms, rows)
    sums.backward("embedding", lambda x: F.embedding(places(), x), terms, rows)
    sums.backward("embedding_bag", lambda x: F.embedding_bag(places()[:, None], x, mode="sum"), terms, rows)

    every = np.arange(BINS)
    replicated, reflected = np.pad(every, 999, "edge"), np.pad(every, 130, "reflect")
    sums.backward_1d("pad-replicate", lambda x: F.pad(x, (999, 999), "replicate"), line, replicated)
    sums.backward_1d("pad-reflect", lambda x: F.pad(x, (130, 130), "reflect"), line, reflected)
    sums.backward_1d("interpolate", lambda x: F.interpolate(x, scale_factor=64), line, every.repeat(64))


@once(needs=[Capability.DETERMINISM])
def test_deterministic_writes(device, expect):
    """Of several writes to one place any may win, but always the same."""
    index = Draw("determinism").permutation(TERMS).data % BINS

    def judge(result):
        winners = read(result).data.astype(np.int64).clip(0, TERMS - 1)
        yield check_true("each place holds a value that was written there", index[winners] == np.arange(BINS))

    def compute(write):
        target, values = (device.tensor(x, torch.float32) for x in (np.zeros(BINS), np.arange(TERMS)))
        return write(target, device.tensor(index, torch.int64), values)

    for label, write in {
        "index_put": lambda x, places, values: x.index_put((places,), values),
        "index_copy": lambda x, places, values: x.index_copy(0, places, values),
        "scatter": lambda x, places, values: x.scatter(0, places, values),
        "put": torch.Tensor.put,
    }.items():
        check = partial(repeats, partial(compute, write), judge)
        expect.that(label, check, OracleKind.INDEPENDENT, using=[torch.float32, torch.int64])


@once(needs=[Capability.DETERMINISM])
def test_deterministic_fill(device, expect):
    """New memory holds NaN, or an integer dtype's greatest value."""

    def check(dtype):
        where = {"dtype": dtype, "device": device.torch}
        filling = np.nan if dtypes.is_inexact(dtype) else dtypes.range_of(dtype)[1]
        old = device.tensor(np.zeros(67), dtype)
        with deterministic():
            made = {
                "empty": torch.empty(5, 67, **where),
                "empty_like": torch.empty_like(old),
                "empty_strided": torch.empty_strided((5, 67), (1, 5), **where),
                "what resize_ adds": old.resize_(4099)[67:],
            }
        for name, x in made.items():
            yield check_equal(f"{name} is filled", x.real if dtype.is_complex else x, filling)
        yield check_equal("what resize_ keeps is not", old[:67], 0)

    for dtype in dtypes.COMMON:
        needs = [Capability.VIEWS, Capability.INPLACE]
        expect.that(
            dtypes.name_of(dtype), partial(check, dtype), OracleKind.INDEPENDENT, using=[dtype], needs=needs
        )
