"""The samples of PyTorch's module database, as programs."""

import random
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from operator import call
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from torchstone.catalogue.draw import Draw
from torchstone.core import ids
from torchstone.core.arrays import leaves, map_leaves
from torchstone.device.modes import without_modes
from torchstone.operators import catalogue
from torchstone.support.training.batches import BATCHED, REPLACED_IN_16_BITS
from torchstone.support.training.programs import Results, TensorOptions, uniform

#: In each dtype of 16 bits, a module gets so many of the database's samples; fewer if it makes many calls.
_MOST_SAMPLES, _MOST_LARGE_SAMPLES = 2, 1
#: The operators that some devices lack in 16 bits, for the modules that need them.
_OPERATORS = {
    **dict.fromkeys(("nn.AvgPool3d", "nn.LPPool3d", "nn.LocalResponseNorm"), "avg_pool3d"),
    "nn.CTCLoss": "ctc_loss",
    "nn.MultiLabelMarginLoss": "multilabel_margin_loss",
    "nn.MultiMarginLoss": "multi_margin_loss",
}


@cache
def database() -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch.testing._internal.common_modules import module_db

    return {info.name: info for info in module_db}


def exists_in(name: str, dtype: torch.dtype, device_type: str) -> bool:
    """Whether PyTorch asks this type of device for the module's kernels in this dtype."""
    needed = _OPERATORS.get(name)
    return not needed or dtype in catalogue()[f"nn.functional.{needed}"].dtypes(device_type)


def train_and_eval_differ(name: str, dtype: torch.dtype = torch.float32) -> bool:
    info = database()[name]
    if dtype != torch.float32 and issubclass(info.module_cls, nn.RNNBase):
        return False  # only in dropout, whose own cases evaluate it
    return bool(getattr(info, "train_and_eval_differ", False))


@dataclass(frozen=True)
class Sample:
    """A module on the host, and the arguments of a call."""

    label: str
    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def operands(self) -> list[Tensor]:
        found = leaves((self.args, self.kwargs))
        return list({id(x): x for x in found if isinstance(x, Tensor)}.values())

    @property
    def dtypes(self) -> list[torch.dtype]:
        return [x.dtype for x in (*self.operands, *self.module.buffers())]

    @property
    def may_use_tf32(self) -> bool:
        return any(x.ndim > 1 for x in self.module.parameters())

    @property
    def is_smooth(self) -> bool:
        """Our own batches for recurrence and attention have no kink, and no result with few elements."""
        inner = getattr(self.module, "inner", self.module)
        return not self.label.startswith("#") and isinstance(inner, nn.RNNBase | nn.MultiheadAttention)

    @property
    def lone_outputs(self) -> range:
        """The positions of those that a loss may use without the others. Only our own batches are asked."""
        inner = getattr(self.module, "inner", self.module)
        counts = {nn.LSTM: 3, nn.GRU: 2, nn.RNN: 2, nn.LSTMCell: 2}
        return range(0 if self.label.startswith("#") else counts.get(type(inner), 0))

    def run(
        self,
        options: TensorOptions,
        *,
        training: bool,
        gradients: bool,
        call: Callable[..., Any] = call,
        through: int | None = None,
    ) -> Results:
        """`call` takes the placed module and the arguments, and gives the outputs.

        With `through`, only the output at that position gets a gradient.
        """
        module = options.module(self.module).train(training)
        inputs = {id(x): options.tensor(x).requires_grad_(x.requires_grad) for x in self.operands}
        results = Results()
        with torch.set_grad_enabled(gradients):
            # A module may work in place, which a leaf does not allow. One tensor given twice stays one.
            copies = {key: x.clone() for key, x in inputs.items()}
            args, kwargs = map_leaves(lambda x: copies.get(id(x), x), (self.args, self.kwargs))
            outputs = [x for x in leaves(call(module, *args, **kwargs)) if isinstance(x, Tensor)]
        for index, output in enumerate(outputs):
            results.record(f"output {index}", output)
        for name, buffer in module.named_buffers():
            results.record(f"the buffer {name}", buffer)
        if gradients and (outputs := [x for x in outputs if x.requires_grad]):
            outputs = outputs if through is None else [outputs[through]]
            incoming = _incoming_gradients(*(x.shape for x in outputs))
            torch.autograd.backward(outputs, [options.tensor(x) for x in incoming])
            named = {f"input {index}": x for index, x in enumerate(inputs.values())}
            for name, leaf in (named | dict(module.named_parameters())).items():
                if leaf.requires_grad:
                    results.record_gradient(f"the gradient of {name}", leaf)
        return results


@lru_cache(maxsize=1)  # each sample runs many times in a row
def _incoming_gradients(*shapes: torch.Size) -> list[Tensor]:
    draw = Draw("incoming gradients")
    with without_modes():
        return [uniform(draw, shape) for shape in shapes]


def is_forward(result: str) -> bool:
    return not result.startswith("the gradient")


def samples(name: str, *, training: bool, dtype: torch.dtype = torch.float32) -> list[Sample]:
    """Samples are made on the CPU and all at once, so neither the device nor a call can affect them."""
    seed = ids.seed("modules", name, training)
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    found = list(_samples(name, training))
    if dtype != torch.float32:
        found = _in_16_bits(name, found, Draw(f"modules/{name}/{training}"), dtype)
    for sample in found:
        _prepare(sample, Draw(f"modules/{name}/{sample.label}"))
    return found


def _in_16_bits(name: str, found: list[Sample], draw: Draw, dtype: torch.dtype) -> list[Sample]:
    """Ours, and a few of the database's. It has up to 857 for a module, mostly with the same kernels."""
    if name in REPLACED_IN_16_BITS:
        return [Sample(*x) for x in REPLACED_IN_16_BITS[name](database()[name].module_cls, draw)]
    listed = [x for x in found if x.label.startswith("#")]
    is_large = any(isinstance(x, nn.MultiheadAttention | nn.RNNBase) for x in found[0].module.modules())
    # The two dtypes take them from opposite ends of one order, and so share as few as can be.
    order = draw.permutation(len(listed)).data[:: 1 if dtype == torch.float16 else -1]
    chosen = order[: _MOST_LARGE_SAMPLES if is_large else _MOST_SAMPLES]
    return [listed[index] for index in sorted(chosen)] + found[len(listed) :]


def _samples(name: str, training: bool) -> Iterator[Sample]:
    info = database()[name]
    options = {"device": "cpu", "dtype": torch.float32, "requires_grad": True, "training": training}
    for index, given in enumerate(info.module_inputs_func(info, **options)):
        if given.forward_input is not None:
            module = info.module_cls(*given.constructor_input.args, **given.constructor_input.kwargs)
            yield Sample(f"#{index}", module, given.forward_input.args, given.forward_input.kwargs)
    if name in BATCHED:
        for label, module, args, kwargs in BATCHED[name](info.module_cls, Draw(f"modules/{name}")):
            yield Sample(label, module, args, kwargs)


@torch.no_grad()
def _prepare(sample: Sample, draw: Draw) -> None:
    """Take chance out of the module, and move its state from the zeros and ones that hide mistakes."""
    if isinstance(sample.module, LazyModuleMixin):
        sample.module(*sample.args, **sample.kwargs)
    for part in sample.module.modules():
        if isinstance(part, nn.Dropout):
            part.p = 0.0
        elif isinstance(part, nn.MultiheadAttention | nn.RNNBase):
            part.dropout = 0.0
    statistics = [x for name, x in sample.module.named_buffers() if "running_" in name]
    for tensor in (*sample.module.parameters(), *statistics):
        tensor += uniform(draw, tensor.shape, 0.25)
