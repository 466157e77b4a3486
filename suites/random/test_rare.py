"""Impossible values do not occur, even as rarely as a uniform number of 24 bits reaches its end."""

import torch

from torchstone.judge import Capability, OracleKind, check_true, operators
from torchstone.support.sampling import RARE, RandomCall


@operators(
    where=lambda op, dtype: op.full_name in RARE,
    prefer=[torch.float32],
    needs=[Capability.RANDOM],
)
def test_impossible_values(op, dtype, device, expect):
    """No draw is an impossible value, and some reach the far tail.

    2^26 draws meet an event of probability 2^−24 in 98 runs of 100.
    """
    rare = RARE[op.full_name]
    call = op.bind(rare.call(2**20, dtype))

    def check():
        source = RandomCall(device, call)
        possible, met = True, rare.certain is None
        for _ in range(64):
            draws = source.raw()
            possible, met = possible and rare.possible(draws).all(), met or rare.certain(draws).any()
        yield check_true(rare.statement, possible)
        yield check_true("the far tail of the distribution is reached", met)

    expect.that("2^26", check, OracleKind.RELATION, needs=call.needs)
