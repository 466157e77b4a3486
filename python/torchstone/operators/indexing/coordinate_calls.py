"""Operators that spell an index another way: as a one-hot vector, or as coordinates."""

import numpy as np
import torch

from torchstone.operators import (
    SAVES_TIME,
    Call,
    Calls,
    Draw,
    Family,
    Limitation,
    Operator,
    array,
    dtypes,
    leave_out,
    special_values,
)
from torchstone.operators.indexing.index_data import INDEX_OPERAND, lengths, shapes


class OneHot(Family):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("classes=11", draw.indices((2, 3, 5, 7), 9), 11)
        yield Call("inferred", draw.indices((5, 7), 9))

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from (Call(label, draw.indices(shape, 2), 2) for label, shape in shapes())
        yield from (Call(f"classes={n}", array([0, n - 1], dtype), n) for n in lengths())

    def bounds(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from (Call(f"class={wrong}", array([0, wrong], dtype), 5) for wrong in (5, -1))

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """The number of classes is inferred from the greatest, wherever that is."""
        yield Call("all-first", array(np.zeros(37), dtype))
        yield Call("all-last", array(np.full(37, 10), dtype), 11)
        for place in (0, 300):
            yield Call(f"greatest-at={place}", array(np.where(np.arange(301) == place, 18, 2), dtype))

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("float-classes", array([0, 2], torch.float32), 3)
        yield Call("nothing-to-infer-from", array([], dtype))

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("rows", draw.indices((7, 3), 11).as_batch(), 11)


class UnravelIndex(Family):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("small", draw.indices((2, 3, 5, 7), 105, dtype), (3, 5, 7))
        yield Call("large", draw.indices(37, 2**62, dtype), (2**21 + 1, 2**21 + 3, 2**20 + 7))

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """The greatest indices, and those on both sides of each carry."""
        found = [x for values in special_values(dtype).values() for x in values if x >= 0]
        yield Call("special", array(found, dtype), (2**21 + 1, 2**21 + 3, 2**21 + 7))
        carries = [x + step for x in (7, 4099, 7 * 4099, 4097 * 4099) for step in (-1, 0)]
        held = [x for x in carries if x <= dtypes.range_of(dtype)[1]]
        for shape in ((4101, 4097, 4099), (2**24, 4099, 7)):
            yield Call(f"carries/{shape}", array(held, dtype), shape)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for label, shape in shapes(2**15):
            yield Call(label, draw.indices(shape, 105, dtype), (15, 7))

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("float-indices", array([0, 2], torch.float32), (3, 5))
        yield Call("negative-size", array([0, 2], dtype), (3, -5))

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("rows", draw.indices((7, 37), 105, dtype).as_batch(), (15, 7))


OneHot().register("nn.functional.one_hot")
leave_out(INDEX_OPERAND, "nn.functional.one_hot")
UnravelIndex().register("unravel_index")
leave_out(Limitation("sizes", SAVES_TIME, part="most lengths above 4097"), "unravel_index")
