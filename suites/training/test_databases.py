"""Every module and optimizer in PyTorch's databases gives what the CPU gives in float64."""

from functools import partial

import numpy as np
import torch
from torch import nn

from torchstone.judge import Capability, OracleKind, check_equal, dtypes, each
from torchstone.support.training import modules, optimizers
from torchstone.support.training.comparison import Float64Reference

STEPPING = [Capability.OPTIMIZERS, Capability.INPLACE]


def works_in_place(sample, mode):
    """PyTorch counts a norm's batches, converts a boolean mask and sorts a packed sequence in place."""
    parts = list(sample.module.modules())
    counts = mode == "train" and any(getattr(x, "track_running_stats", False) for x in parts)
    masks = torch.bool in sample.dtypes and any(isinstance(x, nn.MultiheadAttention) for x in parts)
    return counts or masks or "packed" in sample.label or any(getattr(x, "inplace", False) for x in parts)


def expect_module(expect, name, dtype, mode):
    for sample in modules.samples(name, training=mode == "train", dtype=dtype):
        run, label = partial(sample.run, training=mode == "train"), f"{mode}/{sample.label}"
        # cuDNN, for one, keeps nothing for the backward pass of a recurrent layer in evaluation.
        backward = mode == "train" or not any(isinstance(x, nn.RNNBase) for x in sample.module.modules())
        program, smooth = partial(run, gradients=backward), dtype in dtypes.HALVES and sample.is_smooth
        reference = Float64Reference(
            expect, program, sample.dtypes, sample.may_use_tf32, dtype=dtype, smooth=smooth
        )
        needs = [Capability.INPLACE] if works_in_place(sample, mode) else []
        if getattr(sample.module, "options", None):  # a loss in chunks, which PyTorch writes in Python
            needs = [Capability.INPLACE, Capability.OUT]
        if backward:
            reference.subcase(label, needs=[*needs, Capability.BACKWARD])
        reference.subcase(
            f"{label}@no-grad", partial(run, gradients=False), needs=needs, only=modules.is_forward
        )
        for output in sample.lone_outputs if backward and dtype == torch.float32 else ():
            alone = Float64Reference(expect, partial(program, through=output), sample.dtypes)
            alone.subcase(f"{label}@from-output={output}", needs=[*needs, Capability.BACKWARD])


@each(modules.database, [torch.float32, *dtypes.HALVES], needs=[Capability.MODULES])
def test_modules(subject, dtype, device, expect):
    """A module's outputs, buffers and gradients are those of the CPU in float64.

    It runs again without autograd, where kernels take short cuts. A recurrent module's gradients are also
    taken from its sequence alone, and from each final state.
    """
    if dtype in dtypes.HALVES and not modules.exists_in(subject, dtype, device.torch.type):
        expect.unverified("PyTorch has no kernel for this module in this dtype")
        return
    expect_module(expect, subject, dtype, "train")
    if modules.train_and_eval_differ(subject, dtype):
        expect_module(expect, subject, dtype, "eval")


@each(optimizers.database, needs=STEPPING)
def test_optimizers(subject, device, expect):
    """After several steps, an optimizer's parameters and state are those of the CPU in float64.

    That holds for the single-tensor, foreach and fused implementations.
    """
    for sample in optimizers.samples(subject, device.torch.type):
        reference = Float64Reference(expect, sample.run, sample.dtypes, sample.may_use_tf32)
        for impl in sample.impls:
            needs = [Capability.SPARSE] if sample.sparse else []
            if impl == "single" and (subject == "Adamax" or sample.kwargs.get("amsgrad")):
                needs.append(Capability.OUT)  # for a running maximum
            if impl == "fused":
                needs.append(Capability.FUSED_OPTIMIZERS)
            reference.subcase(f"{impl}/{sample.label}", partial(sample.run, impl=impl), needs=needs)


WEIGHTS, GRADIENTS = np.arange(67) % 9 + 4, np.resize([1, -2, 4, -1, 2], 67)
_ADAM = {"betas": (0.5, 0.75), "eps": 0}, {"exp_avg": GRADIENTS / 2, "exp_avg_sq": GRADIENTS**2 / 4}
#: Options with which a first step at a rate of 1/2 does not round; the state after it; the weights.
EXACT_STEPS = {
    "SGD": ({"momentum": 0.5, "nesterov": True}, {"momentum_buffer": GRADIENTS}, WEIGHTS - 0.75 * GRADIENTS),
    "Adagrad": ({"eps": 0}, {"sum": GRADIENTS**2}, WEIGHTS - np.sign(GRADIENTS) / 2),
    "Adam": (*_ADAM, WEIGHTS - np.sign(GRADIENTS) / 2),
    "AdamW": (_ADAM[0] | {"weight_decay": 1}, _ADAM[1], (WEIGHTS - np.sign(GRADIENTS)) / 2),
}


def first_step(device, dtype, name, keywords):
    options, state, weights = EXACT_STEPS[name]
    weight = device.tensor(WEIGHTS, dtype).requires_grad_()
    weight.grad = device.tensor(GRADIENTS, dtype)
    optimizer = getattr(torch.optim, name)([weight], lr=0.5, **options, **keywords)
    optimizer.step()
    yield check_equal("the weights are right", weight, weights)
    for key, values in state.items():
        yield check_equal(f"so is {key}", optimizer.state[weight][key], values)


@each(lambda: EXACT_STEPS, dtypes.HALVES, needs=STEPPING)
def test_narrow_step(subject, dtype, device, expect):
    """The optimizers that have fused kernels take an exact step in 16 bits."""
    for impl, keywords in optimizers.implementations(subject, device.torch.type).items():
        needs = [Capability.FUSED_OPTIMIZERS] if impl == "fused" else []
        expect.that(
            impl, partial(first_step, device, dtype, subject, keywords), OracleKind.INDEPENDENT, needs=needs
        )
