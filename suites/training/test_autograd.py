"""Checkpointing and hooks, which run Python on the device's own autograd thread. All results are exact."""

from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

from torchstone.judge import Capability, OracleKind, check_equal, check_true, once

X, W = np.arange(21).reshape(3, 7) % 5 - 2, np.arange(49).reshape(7, 7) % 3 - 1
#: The incoming gradient.
G = np.arange(21).reshape(3, 7) % 4 - 1
#: Dropout has a kernel of its own, which need not draw as the samplers do.
DROPS = {"dropout": functional.dropout, "bernoulli": lambda x: x * torch.empty_like(x).bernoulli_()}


def leaves(device, *values):
    return [device.tensor(x, torch.float32).requires_grad_() for x in values]


def backward(device, y):
    y.backward(device.tensor(G, torch.float32))


def linear(device):
    """A module for `x @ W`."""
    layer = nn.Linear(7, 7, bias=False)
    layer.weight = nn.Parameter(device.tensor(W.T, torch.float32))
    return layer


def subcase(expect, name, check, *args, using=(), needs=(), kind=OracleKind.INDEPENDENT):
    expect.that(name, partial(check, expect.device, *args), kind, using=[torch.float32, *using], needs=needs)


def recomputed(device, reentrant):
    (x, w), calls = leaves(device, X, W), []

    def square(x):
        calls.append(x)
        return (x @ w) * (x @ w)

    y = checkpoint(square, x, use_reentrant=reentrant)
    backward(device, y)
    yield check_true("the function ran twice", len(calls) == 2)
    yield check_equal("the result is right", y, (X @ W) ** 2)
    yield check_equal("so is the input's gradient", x.grad, 2 * G * (X @ W) @ W.T)
    yield check_equal("and the weight's", w.grad, X.T @ (2 * G * (X @ W)))


def nested(device, reentrant):
    (x,), layer = leaves(device, X), linear(device)
    inner = partial(checkpoint_sequential, [layer] * 3, 3, use_reentrant=reentrant)
    backward(device, checkpoint(inner, x, use_reentrant=reentrant))
    yield check_equal("the input's gradient is right", x.grad, G @ (W @ W @ W).T)
    total = X.T @ G @ (W @ W).T + (X @ W).T @ G @ W.T + (X @ W @ W).T @ G
    yield check_equal("the weight has the sum of its three", layer.weight.grad, total.T)


def random(device, reentrant, drop):
    def run(wrap):
        device.seed(5)
        x, w = leaves(device, np.ones(999), np.ones(999))
        y = wrap(lambda x: drop(x) * w, x)
        between = torch.rand_like(x)
        y.sum().backward()
        return y.detach().cpu().numpy(), x.grad, w.grad, between, torch.rand_like(x)

    y, *gradients, between, after = run(partial(checkpoint, use_reentrant=reentrant))
    for gradient in gradients:
        yield check_equal("the second run drops what the first dropped", gradient, y)
    plain = run(lambda function, x: function(x))
    yield check_equal("the draws are those without a checkpoint", between, plain[-2].cpu().numpy())
    yield check_equal("also after the backward pass", after, plain[-1].cpu().numpy())


def autocast(device, reentrant):
    (x, w), seen = leaves(device, X, W), []

    def square(x):
        product = x @ w
        seen.append(product.dtype)
        return product * product

    with torch.autocast(device.torch.type, torch.bfloat16):
        y = checkpoint(square, x, use_reentrant=reentrant)
    backward(device, y.float())
    yield check_true("both runs are under autocast", seen == [torch.bfloat16] * 2)
    yield check_equal("the gradient is right", x.grad, 2 * G * (X @ W) @ W.T)


def offloaded(device, pinned):
    x, w = leaves(device, X, W)
    options = {"pin_memory": True, "device_type": device.torch.type} if pinned else {}
    with torch.autograd.graph.save_on_cpu(**options):
        y = (x @ w) * x
    backward(device, y)
    yield check_equal("tensors saved on the host come back", x.grad, G * (X @ W) + (G * X) @ W.T)


@once(needs=[Capability.BACKWARD])
def test_checkpointing(device, expect):
    """A recomputation has the first run's autocast and random state, and gives the true gradients.

    Tensors that are saved on the host come back for the backward pass.
    """
    for name, reentrant in {"reentrant": True, "non-reentrant": False}.items():
        # A checkpoint saves and restores the device's random state and autocast, whatever the function does.
        needs = [Capability.RANDOM_STATE, Capability.AUTOCAST]
        subcase(expect, f"{name}/recomputed", recomputed, reentrant, needs=needs)
        subcase(expect, f"{name}/nested", nested, reentrant, needs=[*needs, Capability.MODULES])
        subcase(expect, f"{name}/autocast", autocast, reentrant, using=[torch.bfloat16], needs=needs)
        for way, drop in DROPS.items():
            drawing = [*needs, Capability.RANDOM, *([Capability.INPLACE] if way == "bernoulli" else [])]
            subcase(expect, f"{name}/{way}", random, reentrant, drop, needs=drawing, kind=OracleKind.RELATION)
    subcase(expect, "saved-on-host", offloaded, False)
    if not device.is_cpu:
        needs = [Capability.PINNED_MEMORY, Capability.STREAMS]
        subcase(expect, "saved-in-pinned-memory", offloaded, True, needs=needs)


def on_tensors(device):
    (x, w), seen = leaves(device, X, W), []
    y = x @ w
    y.register_hook(seen.append)
    y.register_hook(lambda gradient: gradient * 2)
    y.register_hook(lambda gradient: gradient * 100).remove()
    y.retain_grad()
    backward(device, y + y)
    yield check_true("a hook runs once, with a tensor on the device", [*map(device.holds, seen)] == [True])
    yield check_equal("it sees the sum over all uses", seen[0], 2 * G)
    yield check_equal("what a hook returns is kept", y.grad, 4 * G)
    yield check_equal("and passed on", x.grad, 4 * G @ W.T)


def on_modules(device):
    (x,), layer, seen = leaves(device, X), linear(device), []
    layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    layer.register_forward_hook(lambda module, args, output: output * 2)
    layer.register_full_backward_pre_hook(lambda module, incoming: (incoming[0] * 3,))
    layer.register_full_backward_hook(lambda module, outgoing, incoming: seen.extend(outgoing))
    y = layer(x)
    backward(device, y)
    yield check_equal("forward hooks change the input and the output", y, 2 * (X + 1) @ W)
    yield check_equal("a backward hook sees the input's gradient", seen[0], 6 * G @ W.T)
    yield check_equal("the weight's is right", layer.weight.grad, 6 * G.T @ (X + 1))


def after_accumulation(device):
    (x, w), seen = leaves(device, X, W), []
    w.register_post_accumulate_grad_hook(lambda leaf: seen.append(leaf.grad.clone()))
    for count in (1, 2, 3):
        backward(device, x @ w)
        yield check_equal("the hook sees the sum so far", seen[-1], count * X.T @ G)


def step_within_backward(device):
    def step(leaf):
        leaf.detach().sub_(leaf.grad)
        leaf.grad = None

    x, w = leaves(device, X, W)
    w.register_post_accumulate_grad_hook(step)
    for count in (1, 2):
        backward(device, x @ w)
        yield check_equal("a hook can update its weight", w, W - count * X.T @ G)
    yield check_equal("each pass used the weight from before", x.grad, G @ (2 * W - X.T @ G).T)


def on_saved_tensors(device):
    x, w = leaves(device, X, W)
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach() * 2, lambda held: held + 1):
        y = x @ w
    backward(device, y)
    yield check_equal("the backward pass uses what the hooks give", x.grad, G @ (2 * W + 1).T)


def raising(device):
    x, w = leaves(device, X, W)
    y = x @ w
    y.register_hook(lambda gradient: 1 / 0)
    yield check_true("an error in a hook reaches the caller", device.refuses(partial(backward, device, y)))
    backward(device, x @ w)
    yield check_equal("the next pass works", x.grad, G @ W.T)


@once(needs=[Capability.BACKWARD])
def test_hooks(expect):
    """Hooks get the device's tensors, what they return is used, and what they raise reaches the caller."""
    subcase(expect, "on-tensors", on_tensors)
    subcase(expect, "on-modules", on_modules, needs=[Capability.MODULES])
    subcase(expect, "after-accumulation", after_accumulation, needs=[Capability.INPLACE])
    subcase(expect, "step-within-backward", step_within_backward, needs=[Capability.INPLACE])
    subcase(expect, "on-saved-tensors", on_saved_tensors)
    subcase(expect, "raising", raising)
