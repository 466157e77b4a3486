"""`GradScaler` unscales gradients, skips a step with one that is not finite, and adapts its scale.

Scales are powers of two and gradients small whole numbers, so every result is exact.
"""

import math
from functools import partial

import numpy as np
import torch

from torchstone.judge import Capability, OracleKind, check_equal, check_true, once

#: The last is longer than one launch of a multi-tensor kernel takes.
GRADIENTS = [np.arange(67) % 7 - 3, np.arange(35).reshape(5, 7) % 4, np.arange(2**16 + 3) % 5 - 2]
IMPLEMENTATIONS = {"single": {"foreach": False}, "foreach": {"foreach": True}, "fused": {"fused": True}}


class Trainer:
    """Weights that start at 0, under a linear loss."""

    def __init__(self, device, optimizer=torch.optim.SGD, scale=8.0, **options):
        self.device = device
        self.weights = [device.tensor(0 * x, torch.float32).requires_grad_() for x in GRADIENTS]
        self.optimizer = optimizer(self.weights, lr=1, **options)
        self.scaler = torch.amp.GradScaler(device.torch.type, scale, 4.0, 0.5, growth_interval=3)

    def backward(self, gradients=GRADIENTS):
        self.optimizer.zero_grad()
        slopes = [self.device.tensor(x, torch.float32) for x in gradients]
        self.scaler.scale(sum((w * x).sum() for w, x in zip(self.weights, slopes, strict=True))).backward()

    def step(self, gradients=GRADIENTS):
        self.backward(gradients)
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def has_taken(self, steps):
        for weight, gradient in zip(self.weights, GRADIENTS, strict=True):
            yield check_equal(f"the weights have taken {steps} steps", weight, -steps * gradient)

    def has_scale(self, scale):
        found = self.scaler.get_scale()
        return check_true(f"the scale, {found:g}, is {scale:g}", found == scale)


def gradients_with(value, tensor=0, place=0):
    gradients = [x.astype(float) for x in GRADIENTS]
    gradients[tensor].flat[place] = value
    return gradients


def unscaled_once(device, impl):
    trainer = Trainer(device, **impl)
    trainer.backward()
    for weight, gradient in zip(trainer.weights, GRADIENTS, strict=True):
        yield check_equal("a gradient is scaled", weight.grad, 8 * gradient)
    trainer.scaler.unscale_(trainer.optimizer)
    for weight, gradient in zip(trainer.weights, GRADIENTS, strict=True):
        yield check_equal("and then unscaled", weight.grad, gradient)
    trainer.scaler.step(trainer.optimizer)
    yield from trainer.has_taken(1)


def skipped(device, gradients, impl):
    trainer = Trainer(device, **impl)
    trainer.step(gradients)
    yield from trainer.has_taken(0)
    yield trainer.has_scale(4)
    trainer.step()
    yield from trainer.has_taken(1)


def state_kept(device, impl):
    trainer = Trainer(device, torch.optim.Adam, betas=(0.5, 0.75), **impl)
    trainer.step()
    trainer.step(gradients_with(math.inf))
    for weight, gradient in zip(trainer.weights, GRADIENTS, strict=True):
        state = trainer.optimizer.state[weight]
        yield check_equal("a skipped step is not counted", state["step"], 1)
        yield check_equal("the average has one unscaled gradient", state["exp_avg"], gradient / 2)
        yield check_equal("and so has that of squares", state["exp_avg_sq"], gradient**2 / 4)


def schedule(device):
    """Three good steps in a row multiply the scale by 4; a bad one halves it and resets the count."""
    trainer = Trainer(device)
    for kind, scale in zip(
        "++++++++-+++--", (8, 8, 32, 32, 32, 128, 128, 128, 64, 64, 64, 256, 128, 64), strict=True
    ):
        trainer.step(GRADIENTS if kind == "+" else gradients_with(math.nan))
        yield trainer.has_scale(scale)
    yield from trainer.has_taken(11)


def ceiling(device):
    trainer = Trainer(device, scale=2.0**126)
    for _ in range(3):
        trainer.step([0 * x for x in GRADIENTS])
    yield trainer.has_scale(2.0**126)


def overflow(device):
    """The weight's gradient is 6 times the scale, which float16 holds from 2^13 down."""
    x, weight = (device.tensor(np.full((2, 2), n), torch.float32) for n in (3, 1))
    optimizer = torch.optim.SGD([weight.requires_grad_()], lr=1)
    scaler = torch.amp.GradScaler(device.torch.type, 2.0**15)
    for wanted in (1, 1, -5):
        optimizer.zero_grad()
        with torch.autocast(device.torch.type, torch.float16):
            product = torch.mm(x, weight)
        scaler.scale(product.float().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        yield check_equal("the first step is taken when the gradient fits", weight, wanted)


def subcase(expect, name, check, *args, using=(), needs=()):
    """The scaler counts in int32 and, except on MPS, inverts its scale in float64."""
    own = [torch.float32, torch.int32]
    if expect.device.torch.type != "mps":
        own.append(torch.float64)
    check = partial(check, expect.device, *args)
    expect.that(name, check, OracleKind.INDEPENDENT, using=[*own, *using], needs=needs)


@once(needs=[Capability.GRADIENT_SCALING, Capability.BACKWARD, Capability.OPTIMIZERS, Capability.INPLACE])
def test_gradient_scaling(expect):
    """A step uses unscaled gradients, is skipped if any is not finite, and grows or shrinks the scale."""
    for name, impl in IMPLEMENTATIONS.items():
        needs = [Capability.FUSED_OPTIMIZERS] if name == "fused" else []
        subcase(expect, f"{name}/unscale", unscaled_once, impl, needs=needs)
        subcase(expect, f"{name}/state", state_kept, impl, needs=needs)
        for value in (math.inf, -math.inf, math.nan):
            for where, place in {"first": (0, 0), "middle": (1, 17), "last": (2, -1)}.items():
                gradients = gradients_with(value, *place)
                subcase(expect, f"{name}/skip/{value}/{where}", skipped, gradients, impl, needs=needs)
    subcase(expect, "schedule", schedule)
    subcase(expect, "ceiling", ceiling)
    subcase(expect, "float16-overflow", overflow, using=[torch.float16], needs=[Capability.AUTOCAST])
