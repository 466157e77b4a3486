"""The layouts that matrix units take: rows or columns that each start at a multiple of 16 bytes."""

from typing import NamedTuple

from torchstone.operators import Array, Pick, explicit

_BYTES = 16


def rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class Aligned(NamedTuple):
    by_column: bool = False
    #: It is the second half of each line of a wider tensor, as one of two fused projections is.
    sliced: bool = False

    def __call__(self, x: Array) -> Array:
        *batch, rows, columns = x.shape
        lines, length = (columns, rows) if self.by_column else (rows, columns)
        length = rounded_up(max(length, 1), _BYTES // x.dtype.itemsize)
        step = 2 * length if self.sliced else length
        strides = (1, step) if self.by_column else (step, 1)
        return x.laid_out(explicit([lines * step for _ in batch] + list(strides), step - length))


BY_ROW, BY_COLUMN = Aligned(), Aligned(by_column=True)


def pick_aligned(pick: Pick, operand: str, *orders: Aligned) -> Aligned:
    order = pick.choice(f"{operand}-major", {"column" if x.by_column else "row": x for x in orders})
    return order._replace(sliced=pick.flag(f"{operand}-sliced"))
