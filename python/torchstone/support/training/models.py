"""Small models of the kinds that people train. As they are built, none draws a random number."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

CLASSES, TOKENS, CONTEXT = 5, 23, 11

#: Takes a layer's new keys and values, stacked, and returns those of all positions so far.
Cache = Callable[[Tensor], Tensor]


def perceptron() -> nn.Module:
    return nn.Sequential(
        nn.Linear(19, 37), nn.ReLU(), nn.Linear(37, 33), nn.LayerNorm(33), nn.GELU(), nn.Linear(33, CLASSES)
    )


def _normalized(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first, self.second = _normalized(inputs, outputs, 3, stride), _normalized(outputs, outputs, 3)
        self.shortcut = _normalized(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(self.first(x).relu_())
        y += self.shortcut(x)
        return y.relu_()


def residual_network() -> nn.Module:
    stem = _normalized(3, 4, 3), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(7, CLASSES)
    return nn.Sequential(*stem, _Residual(4, 4, 1), _Residual(4, 7, 2), *head)


class Recurrent(nn.Module):
    """A language model that carries its state from one batch to the next."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(TOKENS, 9)
        self.lstm = nn.LSTM(9, 17, 2, batch_first=True)
        self.head = nn.Linear(17, TOKENS)
        self.state: tuple[Tensor, ...] | None = None

    def forward(self, tokens: Tensor) -> Tensor:
        output, state = self.lstm(self.embedding(tokens), self.state)
        self.state = tuple(x.detach() for x in state)
        return self.head(output)


class _Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.RMSNorm(width, eps=1e-5)])
        # The gradient of a bias of the keys would be nothing but rounding errors.
        self.project, self.merge = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(2 * width, width)
        #: The rate of dropout in attention, if it has that.
        self.dropout: float | None = None

    def forward(self, x: Tensor, cache: Cache | None) -> Tensor:
        heads = self.project(self.norms[0](x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        query, (key, value) = heads[0], cache(heads[1:]) if cache else heads[1:]
        new, known = query.size(2), key.size(2)
        mask = None
        if 1 < new < known:
            mask = torch.ones(new, known, dtype=torch.bool, device=x.device).tril(known - new)
        p = self.dropout if self.training and self.dropout else 0.0
        mixed = functional.scaled_dot_product_attention(query, key, value, mask, p, is_causal=new == known)
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        gate, signal = self.widen(self.norms[1](x)).chunk(2, -1)
        return x + self.narrow(functional.silu(gate) * signal)


class Transformer(nn.Module):
    """A causal language model whose output layer shares the embedding's weight."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.positions = nn.Embedding(TOKENS, 16), nn.Embedding(CONTEXT, 16)
        self.layers = nn.ModuleList([_Layer(16), _Layer(16)])
        self.norm = nn.LayerNorm(16)

    def forward(
        self, tokens: Tensor, start: int = 0, caches: Sequence[Cache | None] = (None, None)
    ) -> Tensor:
        x = self.embedding(tokens) + self.positions.weight[start : start + tokens.size(1)]
        for layer, cache in zip(self.layers, caches, strict=True):
            x = layer(x, cache)
        return functional.linear(self.norm(x), self.embedding.weight)


class Recommender(nn.Module):
    """Scores an item for a user, who is known by an id and by a history of items."""

    def __init__(self) -> None:
        super().__init__()
        self.users, self.items = nn.Embedding(7, 9, padding_idx=0), nn.Embedding(TOKENS, 9)
        self.history = nn.EmbeddingBag(TOKENS, 9, mode="mean")
        self.mix = nn.Linear(18, 9)

    def forward(self, users: Tensor, items: Tensor, history: Tensor, offsets: Tensor) -> Tensor:
        taste = self.mix(torch.cat([self.users(users), self.history(history, offsets)], 1)).tanh()
        return (taste * self.items(items)).sum(1)
