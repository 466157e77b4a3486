"""The fused cells. Any step may round to the dtype, since workspaces and composed kernels do."""

from dataclasses import replace

import numpy as np

from torchstone.operators import Array, Expected, Step, bounds, dtypes, oracle
from torchstone.operators.recurrent.cell_kernel_calls import GRU, GRU_BACKWARD, LSTM, LSTM_BACKWARD

_SOURCE = "the cell's formula, rounded at each step"


def _step(x: Array) -> Step:
    return Step.of(x.data, x.dtype)


def _sum(*terms: Step) -> Step:
    """In any order, with each partial sum stored."""
    dtype, carried = terms[0].dtype, sum(x.error for x in terms)
    magnitude = sum(np.abs(x.value) for x in terms) + carried
    rounding = np.expm1((len(terms) - 1) * bounds.store_error(dtype)) * magnitude + bounds.store_underflow(
        dtype
    )
    return Step(np.asarray(sum(x.value for x in terms)), dtype, carried + rounding)


def _sigmoid(x: Step) -> Step:
    """Where the exponential overflows, 0 stands for a result below the normal range."""
    gate = x.through(lambda z: 1 / (1 + np.exp(-z)), bounds.function_ulps("sigmoid", x.dtype))
    return gate.plus_error(dtypes.format_of(dtypes.compute_type(x.dtype)).tiny)


def _tanh(x: Step) -> Step:
    return x.through(np.tanh, bounds.function_ulps("tanh", x.dtype))


def _by_gate(count: int, *operands: Array) -> list[list[Step]]:
    """For each gate, its part of each operand."""
    parts = ([Step.of(part, x.dtype) for part in np.split(x.data, count, axis=-1)] for x in operands)
    return [list(terms) for terms in zip(*parts, strict=True)]


def _lstm_gates(inputs: Array, hidden: Array, state: Array, *biases: Array) -> tuple[Step, ...]:
    """The input, forget, cell and output gates, and the new cell."""
    i, f, g, o = (_sum(*terms) for terms in _by_gate(4, inputs, hidden, *biases))
    i, f, g, o = _sigmoid(i), _sigmoid(f), _tanh(g), _sigmoid(o)
    return i, f, g, o, f * _step(state) + i * g


def _results(*steps: Step | None) -> tuple[Expected | None, ...]:
    return tuple(None if x is None else x.expected(_SOURCE) for x in steps)


@oracle(LSTM)
def lstm(*operands: Array) -> tuple[Expected | None, ...]:
    *_, o, cell = _lstm_gates(*operands)
    return _results(o * _tanh(cell), cell)


@oracle(LSTM_BACKWARD)
def lstm_backward(
    *operands: Array, grad_hy: Array | None, grad_cy: Array | None, has_bias: bool
) -> tuple[Expected | None, ...]:
    i, f, g, o, cell = _lstm_gates(*operands)
    state, squashed = _step(operands[2]), _tanh(cell)
    dh, dc = (
        Step.of(np.zeros(cell.value.shape) if x is None else x.data, cell.dtype) for x in (grad_hy, grad_cy)
    )
    dc = dc + dh * o * (1 - squashed * squashed)
    gates = Step.joined(
        [dc * g * i * (1 - i), dc * state * f * (1 - f), dc * i * (1 - g * g), dh * squashed * o * (1 - o)]
    )
    return _results(gates, dc * f, gates.sum(0) if has_bias else None)


def _gru_gates(inputs: Array, hidden: Array, state: Array, *biases: Array) -> tuple[Step, ...]:
    """The reset, update and new gates, and what the reset gate multiplies."""
    reset, update, new = _by_gate(3, inputs, hidden, *biases)
    r, z, recurrent = _sigmoid(_sum(*reset)), _sigmoid(_sum(*update)), _sum(*new[1::2])
    return r, z, _tanh(_sum(*new[::2], r * recurrent)), recurrent


@oracle(GRU)
def gru(*operands: Array) -> Expected:
    """The mixture of the old and new states has two usual forms."""
    (_, z, n, _), state = _gru_gates(*operands), _step(operands[2])
    first, second = n + z * (state - n), (1 - z) * n + z * state
    return replace(first.expected(_SOURCE), bound=np.maximum(first.error, second.error))


@oracle(GRU_BACKWARD)
def gru_backward(*operands: Array, grad_hy: Array, has_bias: bool) -> tuple[Expected | None, ...]:
    (r, z, n, recurrent), state, dh = _gru_gates(*operands), _step(operands[2]), _step(grad_hy)
    dn = dh * (1 - z) * (1 - n * n)
    dr, dz = dn * recurrent * r * (1 - r), dh * (state - n) * z * (1 - z)
    gates = Step.joined([dr, dz, dn]), Step.joined([dr, dz, dn * r])
    return _results(*gates, dh * z, *(x.sum(0) if has_bias else None for x in gates))
