"""What a valid call of a fused cell is. It has both biases or neither."""

import torch

from torchstone.operators import Call, Dim, Draw, Operator, Pick, space
from torchstone.operators.recurrent.cell_kernel_calls import LSTM_BACKWARD, Cell, cell_call


@space(Cell)
def cell(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    rows, size = pick.sizes(Dim("rows", usual=64), Dim("size", 1), cost=lambda rows, size: 3 * rows * size)
    incoming = pick.choice("incoming", ("both", "hy", "cy")) if op.name == LSTM_BACKWARD else "both"
    biases, saturated = pick.flag("biases"), pick.detail("saturated", (False, True))
    return cell_call("", op, dtype, draw, rows, size, biases=biases, saturated=saturated, incoming=incoming)
