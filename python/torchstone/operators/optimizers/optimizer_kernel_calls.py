"""The fused optimizers. All their lists must be dense and lie alike, so the family chooses the layouts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    MISALIGNED,
    SAVES_TIME,
    TRANSPOSED,
    Array,
    Aten,
    Call,
    Calls,
    Draw,
    Limitation,
    Operator,
    Shape,
    Traits,
    array,
    dtypes,
    layouts,
)
from torchstone.operators.foreach.foreach_kernel_calls import ListKernel
from torchstone.operators.foreach.tensor_lists import CHUNKED, many_shapes, tensors

ADAM, ADAMW, SGD, ADAGRAD = "_fused_adam_", "_fused_adamw_", "_fused_sgd_", "_fused_adagrad_"
_PERMUTED = (layouts.CHANNELS_LAST, TRANSPOSED)
_LONGEST_LISTS = Limitation("long-lists", SAVES_TIME, part="more than 67 tensors", except_in=[torch.float32])


def overloads(kernel: str) -> tuple[str, str]:
    return f"aten.{kernel}", f"aten.{kernel}.tensor_lr"


def kernel_of(op: Operator) -> str:
    return op.name.split(".")[1]


def _laid_out(lists: list[list[Array]], layout: str) -> list[list[Array]]:
    """All permuted or misaligned; or, for `misalignedN`, only the last tensor of list N."""
    if layout == "permuted":
        return [
            [next((x.laid_out(to) for to in _PERMUTED if x.ndim in to.ranks), x) for x in each]
            for each in lists
        ]
    if layout == "misaligned":
        return [[x.laid_out(MISALIGNED) for x in each] for each in lists]
    if layout != "plain":
        chosen = lists[int(layout[-1]) % len(lists)]
        chosen[-1] = chosen[-1].laid_out(MISALIGNED)
    return lists


@dataclass(frozen=True)
class Setting:
    """One step of any of the optimizers. Each reads the fields that apply to it."""

    shapes: Sequence[Shape]
    layout: str = "plain"
    lr: float = 0.3
    #: For the overloads that take it as a tensor.
    lr_on_host: bool = False
    weight_decay: float = 0.2
    maximize: bool = False
    grad_scale: float | None = None
    found_inf: float | None = None
    #: That of the first tensor; each of the next two is one further. At step 1 all state is new.
    step: int = 3
    eps: float = 0.01
    betas: tuple[float, float] = (0.8, 0.9)
    amsgrad: bool = False
    momentum: float = 0.7
    dampening: float = 0.25
    nesterov: bool = False
    lr_decay: float = 0.15

    def call(self, label: str, op: Operator, dtype: torch.dtype, draw: Draw) -> Call:
        kernel, is_first = kernel_of(op), self.step == 1

        def state(low: float, high: float, new: float = 0.0) -> list[Array]:
            drawn = tensors(draw, self.shapes, dtype, low, high)
            return [Array(np.full(x.shape, new) if is_first else x.data, dtype) for x in drawn]

        reach = (self.grad_scale or 1) / 2
        lists = [tensors(draw, self.shapes, dtype, -1, 1), tensors(draw, self.shapes, dtype, -reach, reach)]
        options: dict[str, Any]
        if kernel == SGD:  # before the first step, `torch.optim` leaves the buffers uninitialised
            lists += [state(-0.5, 0.5, np.nan)] if self.momentum else []
            options = {"momentum": self.momentum, "dampening": self.dampening, "nesterov": self.nesterov}
            options["is_first_step"] = is_first and bool(self.momentum)
        elif kernel == ADAGRAD:
            lists.append(state(0.01, 1))
            options = {"lr_decay": self.lr_decay, "eps": self.eps}
        else:
            lists += [state(-0.5, 0.5), *(state(0.01, 0.25) for _ in range(1 + self.amsgrad))]
            options = {
                "beta1": self.betas[0],
                "beta2": self.betas[1],
                "eps": self.eps,
                "amsgrad": self.amsgrad,
            }
        lists = _laid_out([[x.as_written() for x in each] for each in lists], self.layout)
        lists += [[] for _ in range(len(lists), 3 if kernel in (SGD, ADAGRAD) else 5)]
        if kernel != SGD:
            steps = (self.step + (0 if is_first else n % 3) for n in range(len(self.shapes)))
            lists.append([array(step, torch.float32) for step in steps])
        return Call(label, *lists, **options, **self._shared(op))

    def _shared(self, op: Operator) -> dict[str, Any]:
        options: dict[str, Any] = {
            "lr": self.lr,
            "weight_decay": self.weight_decay,
            "maximize": self.maximize,
        }
        if op.name.endswith(".tensor_lr"):
            options["lr"] = replace(array(self.lr, torch.float32), host=self.lr_on_host)
        scalars = {"grad_scale": self.grad_scale, "found_inf": self.found_inf}
        return options | {name: array(x, torch.float32) for name, x in scalars.items() if x is not None}


class FusedOptimizer(ListKernel):
    def traits(self) -> Traits:
        return Traits(layout_sensitive=True)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield _LONGEST_LISTS
        yield Limitation("layouts", "its lists must be dense and alike, and its space has such layouts")
        if kernel_of(op) in (ADAM, ADAMW):
            yield Limitation(
                "combinations", "only CUDA takes it", part="bfloat16 state for float32 parameters"
            )

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        setting = Setting([(2, 3, 2, 11), (37,)])
        yield setting.call("general", op, dtype, draw)
        flags = replace(setting, maximize=True, amsgrad=True, nesterov=True, dampening=0.0)
        yield replace(flags, grad_scale=96.0, found_inf=0.0).call("flags", op, dtype, draw)

    def long_lists(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """A launch takes 48 tensors of three lists or 36 of four; since CUDA 13, 336 or 252."""
        count = 340 if kernel_of(op) in (SGD, ADAGRAD) else 255
        if _LONGEST_LISTS.covers(dtype) or op.name.endswith(".tensor_lr"):
            count = 67
        yield Setting(many_shapes(count)).call("many", op, dtype, draw)
        yield Setting(CHUNKED, amsgrad=True, grad_scale=96.0).call("chunks", op, dtype, draw)


for _kernel in (ADAM, ADAMW, SGD, ADAGRAD):
    FusedOptimizer().declare(
        Aten(_kernel, dtypes.FLOATS, in_models=_kernel in (ADAM, ADAMW)),
        Aten(f"{_kernel}.tensor_lr", dtypes.FLOATS),
    )
