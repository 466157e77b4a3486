"""The fused cells that PyTorch's LSTM and GRU call on every device but the CPU, which has no such kernels."""

import torch
from torch import Tensor

from torchstone.sim.kernels import kernel

Maybe = Tensor | None


def _plus(x: Tensor, bias: Maybe) -> Tensor:
    return x if bias is None else x + bias


@kernel("_thnn_fused_lstm_cell")
def _lstm(
    inputs: Tensor, hidden: Tensor, cell: Tensor, input_bias: Maybe = None, hidden_bias: Maybe = None
) -> tuple[Tensor, ...]:
    i, f, g, o = (_plus(inputs, input_bias) + _plus(hidden, hidden_bias)).chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    new = f * cell + i * g
    return o * new.tanh(), new, torch.cat([i, f, g, o], 1)


@kernel("_thnn_fused_lstm_cell_backward_impl")
def _lstm_backward(
    of_output: Maybe, of_new: Maybe, cell: Tensor, new: Tensor, saved: Tensor, has_bias: bool
) -> tuple[Maybe, ...]:
    i, f, g, o = saved.chunk(4, 1)
    dh, squashed = _plus(torch.zeros_like(new), of_output), new.tanh()
    dc = _plus(dh * o * (1 - squashed * squashed), of_new)
    parts = dc * g * i * (1 - i), dc * cell * f * (1 - f), dc * i * (1 - g * g), dh * squashed * o * (1 - o)
    gates = torch.cat(parts, 1)
    return gates, dc * f, gates.sum(0) if has_bias else None


@kernel("_thnn_fused_gru_cell")
def _gru(
    inputs: Tensor, hidden: Tensor, state: Tensor, input_bias: Maybe = None, hidden_bias: Maybe = None
) -> tuple[Tensor, ...]:
    x, h = _plus(inputs, input_bias).chunk(3, 1), _plus(hidden, hidden_bias).chunk(3, 1)
    r, z = (x[0] + h[0]).sigmoid(), (x[1] + h[1]).sigmoid()
    n = (x[2] + r * h[2]).tanh()
    return n + z * (state - n), torch.cat([r, z, n, state, h[2]], 1)


@kernel("_thnn_fused_gru_cell_backward")
def _gru_backward(dh: Tensor, saved: Tensor, has_bias: bool) -> tuple[Maybe, ...]:
    r, z, n, state, candidate = saved.chunk(5, 1)
    dn = dh * (1 - z) * (1 - n * n)
    dr, dz = dn * candidate * r * (1 - r), dh * (state - n) * z * (1 - z)
    gates = torch.cat([dr, dz, dn], 1), torch.cat([dr, dz, dn * r], 1)
    return *gates, dh * z, *(x.sum(0) if has_bias else None for x in gates)
