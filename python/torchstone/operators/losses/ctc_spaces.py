"""What a valid call of connectionist temporal classification is."""

from typing import Any

import numpy as np
import torch

from torchstone.operators import DENSE, Array, Call, Data, Dim, Draw, Operator, Pick, array, space
from torchstone.operators.losses.ctc_calls import log_probabilities
from torchstone.operators.losses.pointwise_loss_spaces import pick_reduction


def _cost(labels: int, rows: int, classes: int) -> float:
    """The oracle also takes one step of Python for each frame."""
    frames = 2 * labels + 10
    return frames * rows * (classes + 2 * labels) + 200 * max(frames - 50, 0)


def _lengths(values: Data, kind: str, *, batched: bool) -> Any:
    if kind == "list":
        return values.tolist()
    lengths = array(values if batched else values[0], torch.int32 if kind.endswith("32") else torch.int64)
    return lengths.on_host() if kind.startswith("host") else lengths


def _targets(padded: Data, lengths: Data, kind: str, *, batched: bool) -> Array:
    """cuDNN takes only concatenated int32 targets on the host."""
    dtype = torch.int32 if kind.endswith("32") else torch.int64
    if kind.startswith("padded"):
        return array(padded if batched else padded[0, : lengths[0]], dtype, broadcastable=True)
    joined = array(padded[np.arange(padded.shape[1]) < lengths[:, None]], dtype).laid_out(DENSE)
    return joined.on_host() if kind.startswith("host") else joined


@space("nn.functional.ctc_loss")
def ctc_loss(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """There are two frames for each label, so that any can be aligned, and `spare` ones."""
    spare = pick.detail("spare", (1, 2, 5, 13, 30))
    labels, rows, classes = pick.sizes(Dim("labels", 2), Dim("rows", 1), Dim("classes", 3), cost=_cost)
    frames, batched = 2 * labels + spare, not pick.detail("unbatched", (False, True)) or rows > 1
    input_lengths, target_lengths = np.full(rows, frames), np.full(rows, labels)
    raggedness = pick.among("ragged", {"no": ["no", "targets"], "both": ["both", "too-short"]})
    if raggedness != "no":
        target_lengths[:-1] = draw.integers(rows - 1, torch.int64, 0, labels).data
    if raggedness in ("both", "too-short"):
        input_lengths[1:] -= draw.integers(rows - 1, torch.int64, 0, spare).data
    if raggedness == "too-short" and rows > 1:
        input_lengths[-1] = labels - 1
    blank = pick.among(
        "blank", {"first": {"first": 0}, "other": {"last": classes - 1, "middle": classes // 2}}
    )
    padded = draw.indices((rows, labels), classes - 1).data
    kinds = {"padded": ("padded", "padded32"), "joined": ("joined", "joined32", "host32")}
    targets = _targets(
        padded + (padded >= blank), target_lengths, pick.among("targets", kinds), batched=batched
    )
    kind = pick.among("lengths", {"tensor": ("int64", "int32"), "host": ("list", "host64", "host32")})
    log_p = log_probabilities(draw, (frames, rows, classes), dtype)
    return pick.call(
        log_p if batched else log_p.with_values(log_p.data[:, 0]),
        targets,
        *(_lengths(x, kind, batched=batched) for x in (input_lengths, target_lengths)),
        blank=blank,
        reduction=pick_reduction(op, pick),
        zero_infinity=pick.flag("zero_infinity"),
    )
