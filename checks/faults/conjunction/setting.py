"""The sizes, layouts and tensors with which one piece of a model is called."""

import math

import torch

MOST_ELEMENTS = 2**20


class Setting:
    """The dtype and the mode of one run of a model, and its random choices."""

    def __init__(self, rng, dtype, training):
        self.rng, self.dtype, self.training = rng, dtype, training

    def pick(self, *choices):
        return self.rng.choice(choices)

    def flag(self):
        return self.pick(False, True)

    def fitting(self, others, *choices):
        """A size that keeps a tensor within the limit, when its other sizes have the product `others`."""
        return self.pick(*[size for size in choices if size * others <= MOST_ELEMENTS] or [min(choices)])

    def tokens(self, width):
        """A batch size and a length: a prompt, image patches, or one token that is being decoded."""
        length = self.fitting(2 * width, 1, 1, 16, 49, 77, 128, 197, 256, 512, self.rng.randint(2, 400))
        return self.fitting(2 * width * length, 1, 1, 2, 4, 8, 32), length

    def data(self, *shape, scale=1.0):
        return (torch.randn(shape) * scale).to("sim", self.dtype)

    def input(self, *shape, scale=1.0):
        return self.data(*shape, scale=scale).requires_grad_(self.training)

    def weight(self, *shape):
        return self.input(*shape, scale=math.prod(shape[1:]) ** -0.5)

    def maybe(self, *shape):
        return self.input(*shape) if self.flag() else None

    def indices(self, count, *shape):
        return torch.randint(count, shape).to("sim")

    def in_format(self, x):
        return x.contiguous(memory_format=self.pick(torch.contiguous_format, torch.channels_last))

    def feature_map(self, scale=1):
        """A stage of an image network: the smaller its side, the more channels it has."""
        stages = (
            (16, 112),
            (24, 56),
            (32, 64),
            (64, 56),
            (96, 28),
            (128, 28),
            (160, 14),
            (256, 14),
            (320, 8),
        )
        channels, side = self.pick(*stages, (512, 7))
        width = self.pick(side, side, side * 4 // 3)
        batch = self.fitting(2 * scale * channels * side * width, 1, 2, 4, 8, 16)
        return self.in_format(self.input(batch, channels, side, width))
