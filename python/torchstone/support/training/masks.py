"""Reads the masks of dropout off a module's results, and makes the reference use the same ones.

A fused kernel shows no mask. So `revealing` gives it weights with which a dropped element is a zero in its
output, and a kept one is not.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.dropout import _DropoutNd
from torch.nn.utils.rnn import PackedSequence

from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes
from torchstone.core.arrays import read
from torchstone.core.dtypes import Data
from torchstone.support.training.noise import EagerMode
from torchstone.support.training.programs import Results, uniform

#: As a gate's bias, this shuts it to within 2^-28.
_SHUT = -20.0
#: With revealing weights, what a recurrent module keeps is far above this, and what it drops far below.
_FAINT = 2.0**-10
#: A dropped element meets a ReLU at this distance from its kink, where a kernel may choose either slope.
_OFF_THE_KINK = _FAINT / 4
#: The bias of each gate in the first layer, and in those that pass their input on; and which gate carries it.
_GATES = {
    "LSTM": ((2, 0, 1, 2), (2, _SHUT, 0, 2), 2),
    "GRU": ((0, -1, 1), (0, _SHUT, 0), 2),
    "RNN_TANH": ((1,), (0,), 0),
    "RNN_RELU": ((1,), (_OFF_THE_KINK,), 0),
}
#: For dropout of whole channels: the dimensions of one channel, if the class fixes them.
_CHANNELS: dict[type, int] = {nn.Dropout1d: 1, nn.Dropout2d: 2, nn.Dropout3d: 3}


@dataclass(frozen=True)
class Mask:
    """What one call kept in one place of a module."""

    place: str
    kept: Data
    #: So many masks lie over each other, one between each two recurrent layers.
    layers: int = 1


def set_rate(module: nn.Module, p: float) -> None:
    for part in module.modules():
        if isinstance(part, _DropoutNd):
            part.p = p
        elif isinstance(getattr(part, "dropout", None), int | float):
            vars(part)["dropout"] = p


@torch.no_grad()
def revealing(module: nn.Module) -> nn.Module:
    own, draw = copy.deepcopy(module), Draw("revealing weights")
    for part in own.modules():
        if isinstance(part, nn.RNNBase):
            _reveal_recurrent(part, draw)
        elif isinstance(part, nn.MultiheadAttention):
            _reveal_attention(part)
    return own


def _reveal_recurrent(module: nn.RNNBase, draw: Draw) -> None:
    """The first layer is recurrent and positive. The others have no memory, and squash each element alone."""
    first, passing, gate = _GATES[module.mode]
    hidden, width = module.hidden_size, module.proj_size or module.hidden_size
    for name, x in module.named_parameters():
        kind, layer = name.removesuffix("_reverse").split("_l")
        carrying = x[gate * hidden : gate * hidden + width]
        x.zero_()
        if kind == "weight_hr":
            x.fill_diagonal_(1)
        elif kind == "bias_ih":
            x.copy_(torch.tensor(first if layer == "0" else passing).repeat_interleave(hidden))
            if layer == "0":  # so that its units differ by more than the bounds of bfloat16
                carrying += uniform(draw, width, 0.7)
        elif layer == "0" and kind != "bias_hh":
            x.copy_(uniform(draw, x.shape, 0.25 / x.size(1)))
            if kind == "weight_hh":
                carrying.fill_diagonal_(0.5)
        elif kind == "weight_ih":
            carrying[:, width * _half_passed_on(module, name) :].fill_diagonal_(0.5)
        # The output shows only the product of the masks, and these gradients depend on each.
        x.requires_grad_(layer in ("0", str(module.num_layers - 1)))


def _is_crossed(module: nn.RNNBase) -> bool:
    """Whether in the last layer each direction passes on what came from the other one.

    Each direction may have a mask of its own, of which the output shows only the half that it passes on.
    So some modules show one half, and some the other.
    """
    return module.bidirectional and module.num_layers > 2


def _half_passed_on(module: nn.RNNBase, weight: str) -> int:
    is_last = f"_l{module.num_layers - 1}" in weight
    return weight.endswith("_reverse") ^ (is_last and _is_crossed(module))


def determined(results: Results, module: nn.Module) -> Results:
    """The results of a `revealing` module, less the columns of gradients that depend on unseen masks."""
    found = Results(results)
    for place, part in module.named_modules():
        if isinstance(part, nn.RNNBase) and part.bidirectional and part.num_layers > 1:
            for weight in (f"weight_ih_l{part.num_layers - 1}{end}" for end in ("", "_reverse")):
                if (name := f"the gradient of {place}{'.' * bool(place)}{weight}") in found:
                    found[name] = found[name].chunk(2, 1)[_half_passed_on(part, weight)]
    return found


def _reveal_attention(module: nn.MultiheadAttention) -> None:
    """In each head, the value of key n is the unit vector n. So the output is the attention's weights."""
    width = module.embed_dim
    module.in_proj_weight[2 * width :] = module.out_proj.weight[:] = torch.eye(width)
    module.in_proj_bias[2 * width :] = module.out_proj.bias[:] = 0
    module.register_buffer("units", torch.eye(module.head_dim).repeat(1, module.num_heads))
    module.register_forward_pre_hook(_with_unit_values)


def _with_unit_values(module: Any, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    query, key, _ = args
    units = module.units[: key.size(1)] if module.batch_first else module.units[: key.size(0), None]
    return query, key, units.expand_as(key).contiguous()


class Probe:
    """Collects the masks of a `revealing` module, in the order in which they are drawn."""

    def __init__(self, module: nn.Module) -> None:
        self._masks: list[Mask] = []
        self._places = {part: name or "the module" for name, part in module.named_modules()}
        for part in self._places:
            if isinstance(part, _DropoutNd):
                part.register_forward_pre_hook(_without_zeros)
                part.register_forward_hook(self._after_dropout)
            elif isinstance(part, nn.MultiheadAttention):
                part.register_forward_hook(self._after_attention)
            elif isinstance(part, nn.RNNBase) and part.num_layers > 1:
                part.register_forward_hook(self._after_recurrent)

    def take(self) -> list[Mask]:
        """Those since the last time."""
        masks, self._masks = self._masks, []
        return masks

    def _after_dropout(self, module: nn.Module, args: Any, output: Tensor) -> None:
        values = read(output.detach()).data
        # Alpha dropout gives a negative constant for what it drops. Its inputs here are positive.
        kept = values > 0 if isinstance(module, nn.AlphaDropout | nn.FeatureAlphaDropout) else values != 0
        spatial = kept.ndim - 2 if isinstance(module, nn.FeatureAlphaDropout) else _CHANNELS.get(type(module))
        for _ in range(spatial or 0):  # the reference will show whether the rest of a channel follows
            kept = kept[..., 0]
        self._masks.append(Mask(self._places[module], kept))

    def _after_attention(self, module: Any, args: tuple[Tensor, ...], output: Any) -> None:
        kept, keys = read(output[0].detach()).data != 0, args[1].size(int(module.batch_first))
        kept = kept if module.batch_first else kept.swapaxes(0, 1)
        by_head = kept.reshape(*kept.shape[:2], module.num_heads, -1).swapaxes(1, 2)
        self._masks.append(Mask(self._places[module], by_head[..., :keys]))

    def _after_recurrent(self, module: Any, args: Any, output: Any) -> None:
        sequence = output[0].data if isinstance(output[0], PackedSequence) else output[0]
        kept = np.abs(read(sequence.detach()).data) > _FAINT
        kept = kept.swapaxes(0, 1) if module.batch_first and kept.ndim == 3 else kept
        kept = np.roll(kept, kept.shape[-1] // 2, -1) if _is_crossed(module) else kept
        self._masks.append(Mask(self._places[module], kept, module.num_layers - 1))


def _without_zeros(module: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
    """A zero would hide whether it was kept, so it is moved by far less than any bound."""
    (x,) = args
    least = max(dtypes.format_of(x.dtype).tiny, 2.0**-40)
    return x + (x.detach().abs() < least).to(x.dtype) * (2 * least)


class GivenMasks(EagerMode):
    """On the CPU in float64, every dropout draws with `bernoulli_`. Inside, it gets these masks instead."""

    def __init__(self, masks: Sequence[Mask]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._left = [mask.kept for mask in masks for _ in range(mask.layers)]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket is not torch.ops.aten.bernoulli_:
            return func(*args, **(kwargs or {}))
        target = args[0]
        return target.copy_(torch.from_numpy(self._left.pop(0).reshape(target.shape).copy()))
