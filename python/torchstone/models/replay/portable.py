"""What to call for an overload. Some take or give tensors that differ between devices by design."""

from collections.abc import Callable
from typing import Any

import torch

from torchstone.catalogue.operator import Operator
from torchstone.core import dtypes
from torchstone.core.layouts import PLAIN
from torchstone.models.replay.aten_calls import AtenCall

#: The catalogue calls these so that saved statistics, and gradients that nobody wants, are alike everywhere.
_WRAPPED = (
    "native_layer_norm", "native_group_norm", "native_batch_norm", "_native_batch_norm_legit",
    "_native_batch_norm_legit_no_training", "native_layer_norm_backward", "native_group_norm_backward",
    "native_batch_norm_backward", "convolution_backward", "grid_sampler_2d_backward",
)  # fmt: skip


def obstacle(call: AtenCall) -> str | None:
    """Why a call of an overload that has an oracle still cannot be replayed."""
    if call.packet == "as_strided" and call.args[0].layout is not PLAIN:
        return "it reads a storage that the recording does not describe"
    if call.named.get("sorter") or call.named.get(
        "output_size" if call.packet == "repeat_interleave" else ""
    ):
        return "its arguments must agree with values that the recording does not have"
    has_out = any(x.is_out for x in call.overload._schema.arguments)
    if (has_out and call.packet in _WRAPPED) or (call.packet == "normal" and not call.is_in_place):
        return "no oracle judges this overload"
    return None


def function_of(op: Operator, call: AtenCall) -> Callable[..., Any]:
    if call.packet == "native_batch_norm_backward" and call.dtype in dtypes.HALVES and call.named["train"]:
        return _with_own_statistics(op.function)
    return op.function if call.packet in _WRAPPED else call.overload


def _with_own_statistics(backward: Callable[..., Any]) -> Callable[..., Any]:
    """They get the dtype that the device's forward kernel saves, which has 16 bits only on the CPU."""

    def call(incoming: Any, x: Any, weight: Any, *others: Any) -> Any:
        running_mean, running_var, mean, scale, *options = others
        saved = torch.native_batch_norm(x, weight, None, None, None, True, 0.0, 1.0)[1]
        return backward(
            incoming, x, weight, running_mean, running_var, mean.to(saved), scale.to(saved), *options
        )

    return call
