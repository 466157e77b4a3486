"""Valid calls of the kernels of batch normalisation that OpInfo lacks."""

import math
from typing import Any

import torch

from torchstone.operators import PLAIN, Call, Dim, Draw, Operator, Pick, dtypes, layouts, space
from torchstone.operators.normalization.batch_norm_kernel_calls import (
    BACKWARD,
    BACKWARD_ELEMT,
    BACKWARD_REDUCE,
    GATHER,
    GATHER_COUNTS,
    MODES,
    NATIVE_OUTS,
    OUTS,
    STATS,
    UPDATE_STATS,
    WIDE_ONLY,
    BatchNormKernel,
    Setting,
    call_of,
)
from torchstone.operators.normalization.line_kernel_spaces import pick_wanted
from torchstone.operators.normalization.normalization_spaces import (
    BATCHES,
    EPSILONS,
    PLANES,
    STATISTICS,
    extents,
)

_WORLDS = {"few": (2, 3, 8), "one": (1,), "many": (33, 64)}


def _pick_common(op: Operator, dtype: torch.dtype, pick: Pick) -> tuple[str, dict[str, Any]]:
    """The mode, and the fields of a `Setting` that all kernels share."""
    assert op.aten
    may_be_narrow = dtype in dtypes.HALVES and op.aten not in (*WIDE_ONLY, STATS)
    return pick.choice("mode", MODES.get(op.aten, ["training"])), {
        "wide": not (may_be_narrow and pick.flag("narrow-parameters")),
        "momentum": pick.detail("momentum", (0.1, 0.01, 0.7, 0.0, 1.0)),
        "eps": pick.detail("eps", EPSILONS),
    }


@space(BatchNormKernel)
def by_channel(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    info = op.aten
    assert info
    mode, fields = _pick_common(op, dtype, pick)
    plane, batch = pick.among("plane", PLANES), pick.among("batch", BATCHES)
    channels, places = pick.sizes(
        Dim("channels", 1, usual=255),
        Dim("places", 2, usual=255 if info in OUTS else None),
        cost=lambda channels, places: 2 * channels * math.prod(extents(batch, plane, places)),
    )
    batch, *spatial = extents(batch, plane, places)
    if plane.frame and pick.flag("channels-last"):
        fields["layout"] = layouts.CHANNELS_LAST if len(spatial) > 1 else PLAIN
    if info in (STATS, UPDATE_STATS, *NATIVE_OUTS):
        fields["statistics"] = pick.among("statistics", STATISTICS)
    if info in (BACKWARD, BACKWARD_REDUCE):
        fields["wanted"], affine = pick_wanted(pick)
        fields["given"] = "w" if affine else ""
    elif info is BACKWARD_ELEMT:
        fields["given"] = "w" if pick.flag("weight") else ""
        fields["world"] = pick.among("world", _WORLDS)
    elif info not in (STATS, UPDATE_STATS):
        classes = {"both": {"both": "wb"}, "none": {"none": ""}, "one": {"weight": "w", "bias": "b"}}
        fields["given"] = pick.among("affine", classes)
    return call_of(Setting(info, dtype, draw, (batch, channels, *spatial), **fields), mode)


@space(GATHER.name, GATHER_COUNTS.name)
def gather(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    assert op.aten
    mode, fields = _pick_common(op, dtype, pick)
    world = pick.among("world", _WORLDS)
    (channels,) = pick.sizes(Dim("channels", 1), cost=lambda channels: world * channels)
    fields["statistics"] = pick.detail("statistics", ("ordinary", "large-mean"))
    return call_of(Setting(op.aten, dtype, draw, (2, channels), world=world, **fields), mode)
