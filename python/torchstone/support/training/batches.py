"""More samples for modules whose own have no batch, and so miss the kernels that real models reach."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

from torchstone.catalogue.draw import Draw
from torchstone.support.training.programs import on_host, uniform

#: A label, a module, and the arguments and keywords of its call.
Samples = Iterator[tuple[str, nn.Module, tuple[Any, ...], dict[str, Any]]]

_LENGTHS = (4, 7, 1)
_PADDING = torch.arange(7) >= torch.tensor(_LENGTHS)[:, None]
_FUTURE = torch.arange(7) > torch.arange(7)[:, None]


class _Packed(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor) -> Any:
        output, state = self.inner(rnn.pack_padded_sequence(x, list(_LENGTHS), enforce_sorted=False))
        return rnn.pad_packed_sequence(output)[0], state


def _input(draw: Draw, *shape: int) -> Tensor:
    return uniform(draw, shape, 2).requires_grad_()


def _recurrent(kind: Any, draw: Draw) -> Samples:
    states = tuple(_input(draw, 4, 3, 9) for _ in range(2))
    args = _input(draw, 7, 3, 5), states if kind is nn.LSTM else states[0]
    yield "batch", kind(5, 9, 2, bidirectional=True), args, {}
    yield "batch-first", kind(5, 9, batch_first=True), (_input(draw, 3, 7, 5),), {}
    yield "packed", _Packed(kind(5, 9, bidirectional=True)), (_input(draw, 7, 3, 5),), {}


def _attention(kind: Any, draw: Draw) -> Samples:
    x, memory = _input(draw, 3, 7, 16), _input(draw, 3, 5, 16)
    for label, args, kwargs in (
        ("self", (x, x, x), {"average_attn_weights": False}),
        ("padded", (x, x, x), {"key_padding_mask": _PADDING, "need_weights": False}),
        ("causal", (x, x, x), {"attn_mask": _FUTURE, "is_causal": True, "need_weights": False}),
        ("cross", (x, memory, memory), {"need_weights": False}),
    ):
        yield label, kind(16, 2, batch_first=True), args, kwargs


def _encoder_layer(kind: Any, draw: Draw) -> Samples:
    x = _input(draw, 3, 7, 16)
    yield "padded", kind(16, 2, 24, batch_first=True), (x,), {"src_key_padding_mask": _PADDING}
    yield "causal", kind(16, 2, 24, batch_first=True, norm_first=True), (x,), {"src_mask": _FUTURE}


def _fractional(kind: Any, draw: Draw) -> Samples:
    """Windows are placed by arithmetic in the input's dtype. Here that is exact, and no maximum is tied."""
    rank = 2 if kind is nn.FractionalMaxPool2d else 3
    shape = (2, 3, *(7, 5, 7)[:rank])
    planes = [on_host(draw.permutation(math.prod(shape[2:]), torch.float32)) for _ in range(6)]
    offsets = (2 * on_host(draw.integers((2, 3, rank), torch.float32, 0, 3)) + 1) / 8
    x = (torch.stack(planes).view(shape) / 32 - 1).requires_grad_()
    yield "exact-windows", kind(2, 3, _random_samples=offsets), (x,), {}


REPLACED_IN_16_BITS = dict.fromkeys(("nn.FractionalMaxPool2d", "nn.FractionalMaxPool3d"), _fractional)
BATCHED: dict[str, Callable[[Any, Draw], Samples]] = {
    **dict.fromkeys(("nn.RNN", "nn.GRU", "nn.LSTM"), _recurrent),
    "nn.MultiheadAttention": _attention,
    "nn.TransformerEncoderLayer": _encoder_layer,
}
