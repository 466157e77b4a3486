"""Each model with its data, its loss and its optimizer, as programs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.nn import functional

from torchstone.catalogue.draw import Draw
from torchstone.support.training import models
from torchstone.support.training.programs import Results, TensorOptions, initialize, on_host, uniform

STEPS = 4
#: With the default of 1e-8, Adam turns the rounding error of a gradient near zero into a whole step.
_ADAM_EPS = 1e-3

#: A model's inputs, and last its targets.
Batch = Sequence[Tensor]


def _labelled(*shape: int) -> Callable[[Draw], Batch]:
    return lambda draw: (uniform(draw, shape, 2), on_host(draw.indices(shape[0], models.CLASSES)))


def _text(draw: Draw) -> Batch:
    tokens = on_host(draw.indices((3, models.CONTEXT + 1), models.TOKENS))
    targets = tokens[:, 1:].clone()
    targets[0, -3:] = -100  # padding, which the loss ignores
    return tokens[:, :-1], targets


def _clicks(draw: Draw) -> Batch:
    offsets = torch.tensor([0, 3, 4, 4, 9, 11, 17, 18, 25, 26, 30, 33, 39])
    chosen = draw.indices(13, 7), draw.indices(13, models.TOKENS), draw.indices(41, models.TOKENS)
    return *map(on_host, chosen), offsets, on_host(draw.integers(13, torch.float32, 0, 1))


def _cross_entropy(scores: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(scores.flatten(0, -2), targets.flatten())


@dataclass(frozen=True)
class Workload:
    name: str
    build: Callable[[], nn.Module]
    batch: Callable[[Draw], Batch]
    optimizer: Callable[[Any], optim.Optimizer]
    loss: Callable[[Tensor, Tensor], Tensor] = _cross_entropy
    #: The norm to which gradients are clipped.
    clip: float | None = None
    steps: int = STEPS

    def in_16_bits(self) -> "Workload":
        """One step, as the bound grows with each; and by SGD, as Adam's squares underflow in float16."""
        return replace(self, optimizer=_SGD, steps=1)

    @property
    def has_kinks(self) -> bool:
        return any(isinstance(part, nn.ReLU) for part in self.model.modules())

    @cached_property
    def model(self) -> nn.Module:
        return initialize(self.build(), Draw(f"workloads/{self.name}/weights"))

    @cached_property
    def batches(self) -> list[Batch]:
        draw = Draw(f"workloads/{self.name}/data")
        return [self.batch(draw) for _ in range(STEPS + 1)]

    def _placed(self, options: TensorOptions, channels_last: bool) -> tuple[nn.Module, list[Batch]]:
        def laid_out(x: Any) -> Any:
            suits = channels_last and (isinstance(x, nn.Module) or x.ndim == 4)
            return x.to(memory_format=torch.channels_last) if suits else x

        batches: list[Batch] = [[laid_out(options.tensor(x)) for x in batch] for batch in self.batches]
        return laid_out(options.module(self.model)), batches

    @torch.no_grad()
    def infer(self, options: TensorOptions, channels_last: bool = False) -> Results:
        model, batches = self._placed(options, channels_last)
        return Results({f"the output for batch {n}": model.eval()(*x[:-1]) for n, x in enumerate(batches)})

    def train(self, options: TensorOptions, channels_last: bool = False) -> Results:
        model, (*batches, held_out) = self._placed(options, channels_last)
        optimizer, results = self.optimizer(model.parameters()), Results()
        for step, (*inputs, targets) in enumerate(batches[: self.steps], 1):
            optimizer.zero_grad(set_to_none=step % 2 == 0)
            output = model(*inputs)
            loss = self.loss(output, targets)
            results.record(f"the output in step {step}", output)
            results.record(f"the loss in step {step}", loss)
            loss.backward()
            for name, parameter in model.named_parameters():
                results.record_gradient(f"the gradient of {name} in step {step}", parameter)
            if self.clip:
                nn.utils.clip_grad_norm_(model.parameters(), self.clip)
            optimizer.step()
            options.barrier()
            for name, tensor in model.state_dict().items():
                results.record(f"{name} after step {step}", tensor)
        with torch.no_grad():
            results.record("the output after training", model.eval()(*held_out[:-1]))
        return results


_SGD = partial(optim.SGD, lr=0.05, momentum=0.9)
WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("mlp", models.perceptron, _labelled(13, 19), partial(_SGD, nesterov=True)),
        Workload("cnn", models.residual_network, _labelled(4, 3, 9, 7), partial(_SGD, weight_decay=0.01)),
        Workload("lstm", models.Recurrent, _text, partial(optim.Adam, lr=0.01, eps=_ADAM_EPS), clip=0.125),
        Workload(
            "transformer", models.Transformer, _text, partial(optim.AdamW, lr=0.01, eps=_ADAM_EPS), clip=1
        ),
        Workload(
            "embedding",
            models.Recommender,
            _clicks,
            partial(optim.Adagrad, lr=0.5, initial_accumulator_value=0.1),
            functional.binary_cross_entropy_with_logits,
        ),
    )
}


class KeyValueCache:
    """One layer's keys and values. `way` is how new ones are stored: `cat`, `slice` or `index_copy`."""

    def __init__(self, way: str) -> None:
        self._way, self._length = way, 0
        self._held: Tensor

    def __call__(self, new: Tensor) -> Tensor:
        start, stop = self._length, self._length + new.size(3)
        if self._way == "cat":
            self._held = torch.cat([self._held, new], 3) if start else new
        else:
            if not start:
                self._held = new.new_zeros(*new.shape[:3], models.CONTEXT, new.size(4))
            if self._way == "slice":
                self._held[:, :, :, start:stop] = new
            else:
                self._held.index_copy_(3, torch.arange(start, stop, device=new.device), new)
        self._length = stop
        return self._held[:, :, :, :stop]


@torch.no_grad()
def decode(
    options: TensorOptions, pieces: Sequence[int] = (models.CONTEXT,), way: str | None = None
) -> Results:
    """The transformer's scores for a text that it is given in pieces of these lengths."""
    workload = WORKLOADS["transformer"]
    model, tokens = options.module(workload.model).eval(), options.tensor(workload.batches[0][0])
    caches = [KeyValueCache(way) if way else None for _ in range(2)]
    starts = accumulate(pieces, initial=0)
    scores = [
        model(piece, start, caches) for piece, start in zip(tokens.split(pieces, 1), starts, strict=False)
    ]
    return Results({f"the scores at position {n}": x for n, x in enumerate(torch.cat(scores, 1).unbind(1))})
