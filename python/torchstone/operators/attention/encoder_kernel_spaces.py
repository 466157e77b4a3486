"""What a valid call of the encoder's fast path is, and of the kernels inside it."""

from typing import Any

import torch

from torchstone.operators import Call, Dim, Draw, Operator, Pick, space, tiled
from torchstone.operators.attention.encoder_kernel_calls import (
    ENCODER,
    FULL,
    NATIVE,
    PADDING,
    SHARED,
    SOFTMAX,
    SOFTMAX_BACKWARD,
    SPLIT,
    encoder_call,
    hiding,
    softmax_call,
    split_call,
)

_TYPES = {"full": FULL, "shared": SHARED, "padding": PADDING}
_PATTERNS = ("random", "right-padding", "left-padding", "window")


@space(SOFTMAX, SOFTMAX_BACKWARD)
def masked_softmax(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    mask_type = pick.choice("mask", _TYPES) if op.name == SOFTMAX else FULL
    if mask_type == FULL:
        batch = pick.batch("batch", ranks=(1, 0, 3))
        rows, length = pick.sizes(
            batch.dim("rows", least=1, usual=64), Dim("length", 1), cost=lambda rows, n: batch.numel(rows) * n
        )
        others = batch.shape(rows)
        axes: dict[str, Any] = {"last": {"last": len(others)}, "other": range(len(others))}
        axis = pick.among("axis", axes)
        shape = (*others[:axis], length, *others[axis:])
    else:
        planes = (
            pick.detail("planes", (2, 1, 3)),
            pick.detail("heads", (2, 4) if mask_type == PADDING else (2, 1, 3)),
        )
        (length,) = pick.sizes(Dim("length", 1), cost=lambda n: planes[0] * planes[1] * n * n / 8)
        shape, axis = (*planes, length, length), 3
    dims = {
        "positive": axis,
        "negative": axis - len(shape),
        "default": None if axis == len(shape) - 1 else axis,
    }
    dim = pick.detail("dim", dims)
    x = tiled(shape, lambda shape: draw.ordinary(shape, dtype))
    mask = hiding(shape, mask_type, pick.detail("kept", _PATTERNS), draw, axis if mask_type == FULL else -1)
    if op.name == SOFTMAX:
        # A maximum that counts hidden scores, or starts at 0, makes all that is kept underflow.
        scores = pick.choice("scores", ("ordinary", "negative", "high-if-hidden"))
        hidden = mask.data[:, None, None] if mask_type == PADDING else mask.data
        x = x.with_values(x.data + {"ordinary": 0, "negative": -120, "high-if-hidden": 1000 * hidden}[scores])
    return softmax_call("", op, x, mask, dim, mask_type, draw)


@space(SPLIT)
def split(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch, heads = pick.detail("batch", (2, 1, 3)), pick.among("heads", {"several": (2, 3, 12), "one": (1,)})
    length, width = pick.sizes(
        Dim("length", 1, usual=64), Dim("width", 1), cost=lambda n, w: batch * heads * n * w
    )
    return split_call("", dtype, draw, (batch, length), heads, width)


@space(NATIVE, ENCODER)
def layer(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    mask_type = pick.choice("mask", {"none": None, **_TYPES})
    options: dict[str, Any] = {"mask_type": mask_type}
    if mask_type is not None:
        options |= {"pattern": pick.detail("kept", _PATTERNS), "float_mask": pick.flag("float-mask")}
    batch, heads = (
        pick.detail("batch", (2, 1, 3)),
        pick.detail("heads", (2, 4) if mask_type == PADDING else (2, 1, 3)),
    )
    head_width = pick.among("head-width", {"aligned": (8, 16), "other": (3, 5, 4)})
    (length,) = pick.sizes(Dim("length", 1), cost=lambda n: batch * heads * n * (n + head_width) / 2)
    if op.name == NATIVE:
        results = {"mean": (True, True), "each": (True, False), "none": (False, True)}
        options |= {"flags": pick.choice("weights", results), "sources": pick.choice("sources", (1, 2, 3))}
    else:
        options["flags"] = pick.flag("gelu"), pick.flag("norm-first")
        options |= {
            "hidden": pick.detail("hidden", (8, 1, 7, 33, 64)),
            "eps": pick.detail("eps", (1e-5, 0.1, 1.0)),
        }
    return encoder_call(
        "", op, dtype, draw, rows=(batch, length), heads=heads, head_width=head_width, **options
    )
