"""Valid steps of the fused optimizers."""

from typing import Any

import torch

from torchstone.operators import Call, Draw, Operator, Pick, space
from torchstone.operators.foreach.tensor_lists import pick_shapes
from torchstone.operators.optimizers.optimizer_kernel_calls import (
    ADAGRAD,
    SGD,
    FusedOptimizer,
    Setting,
    kernel_of,
)

_LAYOUTS = {
    "plain": ["plain"],
    "misaligned": ["misaligned", *(f"misaligned{n}" for n in range(5))],
    "permuted": ["permuted"],
}
#: The scale and `found_inf`. After `unscale_`, `GradScaler` gives no scale. Float16 cannot hold 65536.
_SCALING: dict[str, dict[str, tuple[float | None, float | None]]] = {
    "none": {"none": (None, None), "unscaled": (None, 0.0)},
    "scaled": {"65536": (65536.0, 0.0), "96": (96.0, 0.0), "0.75": (0.75, None)},
    "skipped": {"skipped": (1024.0, 1.0), "unscaled-skipped": (None, 1.0)},
}
_BETAS = {"usual": (0.9, 0.999), "llm": (0.9, 0.95), "low": (0.3, 0.6), "zero": (0.0, 0.99)}


def _pick_own(kernel: str, pick: Pick) -> dict[str, Any]:
    if kernel == SGD:
        momenta = {"plain": (0.9, 0.0, False), "none": (0.0, 0.0, False)}
        momenta |= {"dampened": (0.7, 0.25, False), "nesterov": (0.8, 0.0, True)}
        return dict(zip(("momentum", "dampening", "nesterov"), pick.choice("momentum", momenta), strict=True))
    eps = pick.detail("eps", (1e-8, 1e-3, 0.25))
    if kernel == ADAGRAD:
        return {"eps": eps, "lr_decay": pick.choice("lr_decay", (0.0, 0.15))}
    return {"eps": eps, "betas": pick.detail("betas", _BETAS), "amsgrad": pick.flag("amsgrad")}


@space(FusedOptimizer, corners=4)
def step(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    grad_scale, found_inf = pick.among("scaling", _SCALING)
    setting = Setting(
        pick_shapes(pick, 10),
        layout=pick.among("layout", _LAYOUTS),
        lr=pick.detail("lr", (0.3, 0.05, 1e-3)),
        lr_on_host=op.name.endswith(".tensor_lr") and pick.flag("lr-on-host"),
        weight_decay=pick.among("weight_decay", {"none": [0.0], "some": [0.2, 0.01]}),
        maximize=pick.flag("maximize"),
        grad_scale=grad_scale,
        found_inf=found_inf,
        step=pick.among("step", {"later": (2, 7, 300, 70_000), "first": (1,)}),
        **_pick_own(kernel_of(op), pick),
    )
    return setting.call("", op, dtype, draw)
