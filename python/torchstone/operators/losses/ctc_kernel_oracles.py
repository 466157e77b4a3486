"""The gradient of connectionist temporal classification, by the forward and backward variables."""

from collections.abc import Sequence

import numpy as np

from torchstone.operators import Array, Data, Expected, Step, bounds, gamma, oracle
from torchstone.operators.losses.ctc_oracles import forward_pass, log_sum_roundings, states_of


def _reversed(data: Data, counts: Data, axis: int) -> Data:
    """In each row, which is dimension 1, the first so many places along `axis` backwards."""
    places = np.arange(data.shape[axis]).reshape(-1, *[1] * (2 - axis))
    mirrored = counts[:, None] - 1 - places
    index = np.where(mirrored >= 0, mirrored, places)
    return np.take_along_axis(data, np.broadcast_to(index, data.shape), axis)


@oracle("aten._ctc_loss_backward")
def ctc_loss_backward(
    grad: Array,
    log_probs: Array,
    targets: Array,
    input_lengths: Sequence[int],
    target_lengths: Sequence[int],
    *,
    blank: int,
    zero_infinity: bool,
) -> Expected:
    """Each class's probability less its posterior, which is the gradient by the logits of a log-softmax.

    A posterior is exp(α + β + loss − log p), so the errors of all three passes are relative errors of it.
    """
    frames, lengths = np.array(input_lengths), np.array(target_lengths)
    log_p, dtype, counts = log_probs.data, log_probs.dtype, 2 * lengths + 1
    states = states_of(targets.data, lengths, blank)
    before, after = np.full((2, len(log_p), *states.shape), -np.inf)
    likelihood, traffic = forward_pass(log_p, states, frames, lengths, before)
    backwards = _reversed(log_p, frames, 0), _reversed(states[None], counts, 2)[0]
    _, returning = forward_pass(*backwards, frames, lengths, after)
    through = before + _reversed(_reversed(after, frames, 0), counts, 2) - likelihood[:, None]
    posterior = np.zeros(log_p.shape)
    frame, row, _ = np.indices(through.shape, sparse=True)
    np.add.at(posterior, (frame, row, states), np.exp(through))
    posterior *= np.exp(log_p)

    # The states of a class may be joined one by one, at the size of the exponent's terms.
    size = np.abs(likelihood)[:, None] + 2 * np.abs(log_p) + np.abs(np.log(posterior + (posterior == 0)))
    passes = 2 * traffic + returning + log_sum_roundings(dtype) * (3 * frames + counts + 2)
    exponent = gamma(1, dtype) * (passes[:, None] + (counts[:, None] + 4) * size)
    share = Step.of(posterior, dtype).plus_error(posterior * np.expm1(exponent) + bounds.exp_underflow(dtype))
    result = (Step.of(log_p, dtype).exp() - share) * Step.of(grad.data[:, None], dtype)

    impossible = np.isinf(likelihood)[:, None]
    counted = (frame < frames[:, None]) & ~(impossible & zero_infinity)
    expected = result.where(counted, 0).expected("the errors of three passes over the frames")
    return expected.unspecified_where(impossible & (not zero_infinity))
