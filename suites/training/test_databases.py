"""Every module and optimizer in PyTorch's databases gives what the CPU gives in float64."""

from functools import partial

import numpy as np
import torch
from torch import nn

from torchstone.judge import Capability, OracleKind, check_equal, dtypes, each
from torchstone.support.training import modules, optimizers
from torchstone.support.training.comparison import Judge


@each(modules.names, needs=[Capability.MODULES])
def test_modules(subject, expect):
    """Outputs, buffers and all gradients; and again without autograd, where kernels take short cuts."""
    for mode in ("train", "eval") if modules.has_modes(subject) else ("train",):
        for sample in modules.samples(subject, training=mode == "train"):
            run = partial(sample.run, training=mode == "train")
            # cuDNN, for one, keeps nothing for the backward pass of a recurrent layer in evaluation.
            backward = mode == "train" or not any(isinstance(x, nn.RNNBase) for x in sample.module.modules())
            judge = Judge(expect, partial(run, gradients=backward), sample.dtypes, sample.has_products)
            if backward:
                judge.subcase(f"{mode}/{sample.label}", needs=[Capability.BACKWARD])
            judge.subcase(
                f"{mode}/{sample.label}@no-grad", partial(run, gradients=False), only=modules.is_forward
            )


@each(optimizers.names, needs=[Capability.OPTIMIZERS])
def test_optimizers(subject, device, expect):
    """Parameters and state after several steps, by the single-tensor, foreach and fused implementations."""
    for sample in optimizers.samples(subject, device.torch.type):
        judge = Judge(expect, sample.run, sample.dtypes, sample.has_products)
        for form in sample.forms:
            needs = [Capability.SPARSE] * sample.sparse + [Capability.FUSED_OPTIMIZERS] * (form == "fused")
            judge.subcase(f"{form}/{sample.label}", partial(sample.run, form=form), needs=needs)


WEIGHTS, GRADIENTS = np.arange(67) % 9 + 4, np.resize([1, -2, 4, -1, 2], 67)
_ADAM = {"betas": (0.5, 0.75), "eps": 0}, {"exp_avg": GRADIENTS / 2, "exp_avg_sq": GRADIENTS**2 / 4}
#: Options with which a first step at a rate of 1/2 does not round; the state after it; the weights.
EXACT_STEPS = {
    "SGD": ({"momentum": 0.5, "nesterov": True}, {"momentum_buffer": GRADIENTS}, WEIGHTS - 0.75 * GRADIENTS),
    "Adagrad": ({"eps": 0}, {"sum": GRADIENTS**2}, WEIGHTS - np.sign(GRADIENTS) / 2),
    "Adam": (*_ADAM, WEIGHTS - np.sign(GRADIENTS) / 2),
    "AdamW": (_ADAM[0] | {"weight_decay": 1}, _ADAM[1], (WEIGHTS - np.sign(GRADIENTS)) / 2),
}


@each(lambda: EXACT_STEPS, dtypes.HALVES, needs=[Capability.OPTIMIZERS])
def test_narrow_step(subject, dtype, device, expect):
    """The optimizers that have fused kernels take a step in 16 bits."""
    options, state, weights = EXACT_STEPS[subject]

    def step(keywords):
        weight = device.tensor(WEIGHTS, dtype).requires_grad_()
        weight.grad = device.tensor(GRADIENTS, dtype)
        optimizer = getattr(torch.optim, subject)([weight], lr=0.5, **options, **keywords)
        optimizer.step()
        yield check_equal("the weights are right", weight, weights)
        for name, values in state.items():
            yield check_equal(f"so is {name}", optimizer.state[weight][name], values)

    for form, keywords in optimizers.implementations(subject, device.torch.type).items():
        needs = [Capability.FUSED_OPTIMIZERS] * (form == "fused")
        expect.that(form, partial(step, keywords), OracleKind.INDEPENDENT, needs=needs)
