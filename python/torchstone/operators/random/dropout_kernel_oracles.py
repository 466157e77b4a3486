"""The dropouts that return their mask: the law of `dropout`, and a mask that tells the truth."""

from collections.abc import Iterator

import torch

from torchstone.operators import (
    Array,
    Mismatch,
    OracleKind,
    Reference,
    Satisfies,
    anything,
    check_true,
    oracle,
)
from torchstone.operators.random.dropout_oracles import dropout, dropout_backward

oracle("aten._masked_scale")(dropout_backward)


@oracle("aten.native_dropout")
def with_mask(x: Array, p: float, train: bool | None, kind: torch.dtype = torch.bool) -> Reference:
    """A `train` of None means training. No element of `x` may be 0."""
    law = dropout(x, p, train is not False)

    def check(result: Array, mask: Array) -> Iterator[Mismatch | None]:
        yield check_true("the mask is 1 for kept elements, and 0 for others", mask.data == (result.data != 0))
        yield from law.check(result)

    return Reference(Satisfies((law.template, anything(x.shape, kind)), check), OracleKind.RELATION)


@oracle("aten._fused_dropout")
def fused_dropout(x: Array, p: float) -> Reference:
    """Here `p` is the probability of keeping an element."""
    return with_mask(x, 1 - p, True, torch.uint8)
