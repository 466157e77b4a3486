"""Connectionist temporal classification."""

from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Data, Expected, Step, bounds, gamma
from torchstone.operators.losses.loss_terms import functional, reduced


def _lengths(lengths: Any) -> Data:
    return np.atleast_1d(lengths.data if isinstance(lengths, Array) else lengths).astype(np.int64)


def states_of(targets: Data, lengths: Data, blank: int) -> Data:
    """For each row, its labels with a blank before, between and after them."""
    rows = np.split(targets, np.cumsum(lengths)) if targets.ndim == 1 else targets
    states = np.full((len(lengths), 2 * lengths.max(initial=0) + 1), blank)
    for row, length in enumerate(lengths):
        states[row, 1 : 2 * length : 2] = rows[row][:length]
    return states


def forward_pass(
    log_p: Data, states: Data, frames: Data, lengths: Data, history: Data | None = None
) -> tuple[Data, Data]:
    """The log-likelihood of each row, and the sum over its frames of the largest magnitude in each.

    `history` gets the log-probability of arriving in each state at each frame.
    """
    rows, width = states.shape
    may_skip = states != np.pad(states, ((0, 0), (2, 0)))[:, :width]
    in_use = np.arange(width) <= 2 * lengths[:, None]
    # Two columns in front stand for states that do not exist. All paths start in the first that does.
    alpha, traffic = np.full((rows, width + 2), -np.inf), np.zeros(rows)
    alpha[:, 2] = 0
    for frame in range(frames.max(initial=0)):
        arriving = np.logaddexp(alpha[:, 2:], alpha[:, 1:-1])
        arriving = np.logaddexp(arriving, np.where(may_skip, alpha[:, :-2], -np.inf))
        after = arriving + np.take_along_axis(log_p[frame], states, 1)
        live = in_use & (frame < frames)[:, None]
        if history is not None:
            history[frame] = np.where(live, arriving, -np.inf)
        alpha[:, 2:] = np.where(live, after, alpha[:, 2:])
        traffic += np.where(live & np.isfinite(after), np.abs(arriving) + np.abs(after), 0).max(1)
    last = np.take_along_axis(alpha, 2 * lengths[:, None] + [1, 2], 1)
    return np.logaddexp(*last.T), traffic


def log_sum_roundings(dtype: torch.dtype) -> float:
    """The roundoffs in the logarithm of a sum of three shifted exponentials, the largest of which is 1."""
    return 3 + sum(bounds.function_roundings(row, dtype) for row in ("exp", "log"))


@functional("ctc_loss")
def ctc_loss(
    log_probs: Array,
    targets: Array,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Expected:
    """A log-sum-exp does not magnify errors, so those of the frames add up: two sums and a logarithm each."""
    frames, lengths = _lengths(input_lengths), _lengths(target_lengths)
    log_p = log_probs.data if log_probs.ndim == 3 else log_probs.data[:, None]
    likelihood, traffic = forward_pass(log_p, states_of(targets.data, lengths, blank), frames, lengths)
    log_sum = log_sum_roundings(log_probs.dtype)
    error = gamma(1, log_probs.dtype) * (traffic + np.abs(likelihood) + log_sum * (frames + 1))
    loss = Step.of(-likelihood, log_probs.dtype).plus_error(error)
    if zero_infinity:
        loss = loss.where(loss.value != np.inf, 0)
    if reduction == "mean":
        loss = loss / np.maximum(lengths, 1)
    return reduced(loss if log_probs.ndim == 3 else loss.moved(np.squeeze), reduction)
