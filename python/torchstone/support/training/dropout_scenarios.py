"""The modules and models that have dropout, in the combinations for which backends choose other kernels."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes
from torchstone.core.vocabulary import Capability
from torchstone.support.training.dropout import Scenario
from torchstone.support.training.modules import Sample
from torchstone.support.training.programs import initialize, uniform
from torchstone.support.training.workloads import WORKLOADS

Scenarios = Iterator[Scenario]

_HIDDEN, _PROJECTED = 24, 17
#: The lengths of a batch of sequences.
_SHORT, _LONG = (3, 1, 3, 3, 2, 3, 3, 2, 3, 3, 1, 3, 3), (17, 17, 17)
_QUERIES, _KEYS, _WIDTH = 15, 13, 32
#: PyTorch converts a boolean mask, and sorts a packed sequence, in place.
_IN_PLACE = [Capability.INPLACE]


def _input(draw: Draw, *shape: int) -> Tensor:
    return uniform(draw, shape).requires_grad_()


def _positive(draw: Draw, *shape: int) -> Tensor:
    return (uniform(draw, shape, 0.25) + 0.5).requires_grad_()


def _sample(label: str, module: nn.Module, *args: Any, **kwargs: Any) -> Sample:
    return Sample(label, initialize(module, Draw(f"dropout/{label}")), args, kwargs)


def _share(dtype: torch.dtype, *factors: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
    """All combinations for float32. Each dtype of 16 bits gets every level, with other partners."""
    if dtype not in dtypes.HALVES:
        return product(*factors)
    shift = dtypes.HALVES.index(dtype)
    return (
        tuple(levels[(row + shift * place) % len(levels)] for place, levels in enumerate(factors))
        for row in range(max(map(len, factors)))
    )


class _Sequences(nn.Module):
    """Packs its input if it has lengths. Of the states, it gives those of the first and last layers."""

    def __init__(self, inner: nn.RNNBase, lengths: tuple[int, ...] | None) -> None:
        super().__init__()
        self.inner, self._lengths = inner, lengths

    def forward(self, x: Any, *state: Tensor) -> Any:
        if self._lengths:
            x = rnn.pack_padded_sequence(x, list(self._lengths), self.inner.batch_first, enforce_sorted=False)
        output, final = self.inner(x, state[0] if len(state) == 1 else state or None)
        layers = [x.chunk(self.inner.num_layers) for x in (final if isinstance(final, tuple) else [final])]
        return output.data if self._lengths else output, [(x[0], x[-1]) for x in layers]


def _recurrent_scenario(
    draw: Draw,
    kind: Any,
    label: str,
    layers: int,
    form: str,
    lengths: tuple[int, ...] = _SHORT,
    **options: Any,
) -> Scenario:
    packed, batch_first = "packed" in form, "batch-first" in form
    inner = kind(5, _HIDDEN, layers, batch_first=batch_first, **options)
    batch = () if form == "unbatched" else (len(lengths),)
    shape = (*batch, max(lengths)) if batch_first else (max(lengths), *batch)
    widths = (inner.proj_size or _HIDDEN, _HIDDEN) if kind is nn.LSTM else (_HIDDEN,)
    state = [_positive(draw, layers * (1 + inner.bidirectional), *batch, width) for width in widths]
    label = f"{label}/layers={layers}/{'bidirectional/' * inner.bidirectional}{form}"
    module = _Sequences(inner, lengths if packed else None)
    return Scenario(
        _sample(label, module, _input(draw, *shape, 5), *state[: 2 * (not batch_first)]),
        needs=_IN_PLACE if packed else (),
        using=[torch.int64] if packed else (),
        visible=inner.bias,
        draws=layers > 1,
        smooth=inner.mode != "RNN_RELU",
    )


def _recurrent(kind: Any, cells: dict[str, dict[str, Any]], dtype: torch.dtype, draw: Draw) -> Scenarios:
    scenario = partial(_recurrent_scenario, draw, kind)
    forms = ("time-first", "batch-first", "packed")
    for cell, layers, both, form in _share(dtype, list(cells), (2, 3), (False, True), forms):
        yield scenario(cell, layers, form, bidirectional=both, **cells[cell])
    if kind is nn.RNN:
        yield scenario("relu", 2, "time-first", nonlinearity="relu")
    if dtype == torch.float32:
        yield scenario("plain", 2, "packed-batch-first")
        yield scenario("plain", 2, "unbatched", (5,))
        yield scenario("plain", 1, "time-first")
        yield scenario("no-bias", 2, "time-first", bias=False)
        yield scenario("long", 2, "time-first", _LONG)


def _sequences(draw: Draw, length: int, batch_first: bool, width: int = _WIDTH) -> Tensor:
    return _input(draw, *((3, length) if batch_first else (length, 3)), width)


def _future() -> Tensor:
    return torch.arange(_QUERIES) > torch.arange(_QUERIES)[:, None]


def _padding(length: int) -> Tensor:
    return torch.arange(length) >= torch.tensor([length - 4, length, 7])[:, None]


def _order(batch_first: bool) -> str:
    return "batch-first" if batch_first else "time-first"


def _attention(dtype: torch.dtype, draw: Draw) -> Scenarios:
    forms: dict[str, dict[str, Any]] = {
        "self": {},
        "cross": {},
        "padded": {"key_padding_mask": _padding(_QUERIES)},
        "causal": {"attn_mask": _future(), "is_causal": True},
    }
    # Only a call that does not ask for the weights can reach a fused kernel.
    calls = list(_share(dtype, list(forms), (False, True)))
    asking = calls[:1] if dtype in dtypes.HALVES else calls
    for (form, batch_first), weights in [*product(calls, [False]), *product(asking, [True])]:
        x = _sequences(draw, _QUERIES, batch_first)
        keys = _sequences(draw, _KEYS, batch_first) if form == "cross" else x
        label = f"{form}/{_order(batch_first)}{'/weights' * weights}"
        module = nn.MultiheadAttention(_WIDTH, 2, batch_first=batch_first)
        options = {"need_weights": weights, "average_attn_weights": batch_first, **forms[form]}
        yield Scenario(_sample(label, module, x, keys, keys, **options), _IN_PLACE if forms[form] else ())
    # More queries and keys than one tile of a fused kernel holds.
    x, keys = _input(draw, 131, 1, 72), _input(draw, 67, 1, 72)
    yield Scenario(_sample("long", nn.MultiheadAttention(72, 1), x, keys, keys, need_weights=False))


def _layer(kind: Any, **options: Any) -> Any:
    return kind(_WIDTH, 2, dim_feedforward=40, activation="gelu", **options)


def _encoder_layer(dtype: torch.dtype, draw: Draw) -> Scenarios:
    for batch_first, norm_first in _share(dtype, (False, True), (False, True)):
        layer = _layer(nn.TransformerEncoderLayer, batch_first=batch_first, norm_first=norm_first)
        masks = {"src_key_padding_mask": _padding(_QUERIES)} if batch_first else {}
        label = f"{_order(batch_first)}{'/norm-first' * norm_first}"
        sample = _sample(label, layer, _sequences(draw, _QUERIES, batch_first), **masks)
        yield Scenario(sample, _IN_PLACE if masks else ())


def _decoding(label: str, module: nn.Module, first: Tensor, second: Tensor) -> Scenario:
    return Scenario(_sample(label, module, first, second, tgt_mask=_future(), tgt_is_causal=True), _IN_PLACE)


def _decoder_layer(dtype: torch.dtype, draw: Draw) -> Scenarios:
    for first in [dtype == torch.bfloat16] if dtype in dtypes.HALVES else [False, True]:
        layer = _layer(nn.TransformerDecoderLayer, batch_first=first, norm_first=first)
        label = f"{_order(first)}{'/norm-first' * first}"
        yield _decoding(label, layer, _sequences(draw, _QUERIES, first), _sequences(draw, _KEYS, first))


def _encoder(dtype: torch.dtype, draw: Draw) -> Scenarios:
    layer = _layer(nn.TransformerEncoderLayer, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    yield Scenario(_sample("layers=2", encoder, _sequences(draw, _QUERIES, True)))


def _transformer(dtype: torch.dtype, draw: Draw) -> Scenarios:
    module = _layer(nn.Transformer, num_encoder_layers=1, num_decoder_layers=1, batch_first=True)
    yield _decoding("layers=1", module, _sequences(draw, _KEYS, True), _sequences(draw, _QUERIES, True))


def _plain(kind: Any, spatial: tuple[int, ...], dtype: torch.dtype, draw: Draw) -> Scenarios:
    yield Scenario(_sample("batch", kind(), _positive(draw, 19, 37, *spatial)))
    if kind not in (nn.AlphaDropout, nn.FeatureAlphaDropout):  # which ignore `inplace`
        yield Scenario(_sample("inplace", kind(inplace=True), _positive(draw, 19, 37, *spatial)), _IN_PLACE)
    if kind in (nn.Dropout1d, nn.Dropout3d):
        yield Scenario(_sample("unbatched", kind(), _positive(draw, 509, *spatial)))


SCENARIOS: dict[str, Callable[[torch.dtype, Draw], Scenarios]] = {
    "nn.RNN": partial(_recurrent, nn.RNN, {"plain": {}}),
    "nn.GRU": partial(_recurrent, nn.GRU, {"plain": {}}),
    "nn.LSTM": partial(_recurrent, nn.LSTM, {"plain": {}, "projected": {"proj_size": _PROJECTED}}),
    "nn.MultiheadAttention": _attention,
    "nn.TransformerEncoderLayer": _encoder_layer,
    "nn.TransformerDecoderLayer": _decoder_layer,
    "nn.TransformerEncoder": _encoder,
    "nn.Transformer": _transformer,
    "nn.Dropout": partial(_plain, nn.Dropout, (5,)),
    "nn.Dropout1d": partial(_plain, nn.Dropout1d, (5,)),
    "nn.Dropout2d": partial(_plain, nn.Dropout2d, (2, 3)),
    "nn.Dropout3d": partial(_plain, nn.Dropout3d, (2, 1, 3)),
    "nn.AlphaDropout": partial(_plain, nn.AlphaDropout, (5,)),
    "nn.FeatureAlphaDropout": partial(_plain, nn.FeatureAlphaDropout, (2, 3)),
}


def scenarios(name: str, dtype: torch.dtype) -> list[Scenario]:
    return list(SCENARIOS[name](dtype, Draw(f"dropout/{name}")))


#: The parts of each model after which it gets an `nn.Dropout`. The LSTM also has its own.
_FOLLOWED = {
    "mlp": ("1", "4"),
    "cnn": ("4",),
    "lstm": ("embedding",),
    "transformer": ("layers.0.merge", "layers.0.narrow", "layers.1.merge", "layers.1.narrow"),
    "embedding": ("history", "mix"),
}


class _Followed(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner, self.dropout = inner, nn.Dropout()

    def forward(self, *args: Tensor) -> Any:
        return self.dropout(self.inner(*args))


def model_scenarios(name: str) -> list[Scenario]:
    workload = WORKLOADS[name]
    needs = _IN_PLACE if name == "cnn" else ()
    scenario = partial(Scenario, needs=needs, using=[torch.int64], smooth=not workload.has_kinks)
    model, inputs = copy.deepcopy(workload.model), tuple(workload.batches[0][:-1])
    for place in _FOLLOWED[name]:
        model.set_submodule(place, _Followed(model.get_submodule(place)))
    found = [scenario(Sample("layers", model, inputs, {}))]
    if name == "transformer":  # its heads are too narrow to show their masks
        attending: Any = copy.deepcopy(workload.model)
        for layer in attending.layers:
            layer.dropout = 0.0
        found.append(scenario(Sample("attention", attending, inputs, {}), visible=False))
    return found
