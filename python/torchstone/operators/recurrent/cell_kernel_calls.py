"""The cells that LSTM and GRU call on every device but the CPU.

A workspace is the device's own. So it is not judged, and a backward kernel gets that of its forward kernel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchstone.operators import (
    Array,
    Aten,
    AtenFamily,
    Call,
    Calls,
    Draw,
    Limitation,
    Operator,
    Traits,
    dtypes,
    leave_out,
    tiled,
)

LSTM, LSTM_BACKWARD = "aten._thnn_fused_lstm_cell", "aten._thnn_fused_lstm_cell_backward_impl"
GRU, GRU_BACKWARD = "aten._thnn_fused_gru_cell", "aten._thnn_fused_gru_cell_backward"
#: The exponentials of these overflow float16, float32 and float64.
_SATURATING = (12, -12, 100, -100, 800, -800)


def _lstm(*operands: Tensor | None) -> Any:
    return torch.ops.aten._thnn_fused_lstm_cell.default(*operands)[:2]


def _lstm_backward(
    *operands: Tensor | None, grad_hy: Tensor | None, grad_cy: Tensor | None, has_bias: bool
) -> Any:
    _, cell, workspace = torch.ops.aten._thnn_fused_lstm_cell.default(*operands)
    backward = torch.ops.aten._thnn_fused_lstm_cell_backward_impl.default
    return backward(grad_hy, grad_cy, operands[2], cell, workspace, has_bias)


def _gru(*operands: Tensor | None) -> Any:
    return torch.ops.aten._thnn_fused_gru_cell.default(*operands)[0]


def _gru_backward(*operands: Tensor | None, grad_hy: Tensor, has_bias: bool) -> Any:
    _, workspace = torch.ops.aten._thnn_fused_gru_cell.default(*operands)
    return torch.ops.aten._thnn_fused_gru_cell_backward.default(grad_hy, workspace, has_bias)


def cell_call(
    label: str,
    op: Operator,
    dtype: torch.dtype,
    draw: Draw,
    rows: int = 3,
    size: int = 37,
    *,
    biases: bool = True,
    saturated: bool = False,
    incoming: str = "both",
) -> Call:
    """`incoming` says which of an LSTM's results have a gradient: `hy`, `cy` or `both`."""

    def operand(*shape: int) -> Array:
        return tiled(shape, lambda shape: draw.ordinary(shape, dtype, -1.5, 1.5))

    gates = size * (4 if op.name in (LSTM, LSTM_BACKWARD) else 3)
    operands = [operand(rows, gates), operand(rows, gates), operand(rows, size)]
    if saturated and rows * size > len(_SATURATING):
        operands[0] = draw.sprinkled(operands[0], _SATURATING)
    if biases:
        operands += [operand(gates), operand(gates)]
    if op.name in (LSTM, GRU):
        return Call(label, *operands)
    names = ("hy", "cy") if op.name == LSTM_BACKWARD else ("hy",)
    grads = {f"grad_{name}": operand(rows, size) if incoming in (name, "both") else None for name in names}
    return Call(label, *operands, **grads, has_bias=biases)


@dataclass(frozen=True)
class Cell(AtenFamily):
    function: Callable[..., Any]

    def traits(self) -> Traits:
        return Traits(function=self.function)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield cell_call("biases", op, dtype, draw)
        yield cell_call("bare", op, dtype, draw, biases=False)


_CELLS: dict[str, Callable[..., Any]] = {
    LSTM: _lstm,
    LSTM_BACKWARD: _lstm_backward,
    GRU: _gru,
    GRU_BACKWARD: _gru_backward,
}
for _name, _function in _CELLS.items():
    Cell(_function).declare(Aten(_name.removeprefix("aten."), dtypes.FLOATS, on_cpu=False))
leave_out(
    Limitation("outliers", "a kernel may take a missing gradient for zeros, which a NaN spoils, or skip it"),
    LSTM_BACKWARD,
)
